"""The targets file, and one try at a real SMTP server or webhook."""

import asyncio
import json
import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from standardwebhooks import Webhook as Verifier

from sliceq import Refused, SliceqError
from sliceq.model.notify import Notify, Occasion
from sliceq.parsing.notify_targets import Target, Targets, read_targets_file
from sliceq_notifier.notices import Notice
from sliceq_notifier.senders import Deferred, Down, Rejected, sender_for
from tests.support.builders import create, name_of
from tests.support.inboxes import SECRET, MailServer, Webhook
from tests.support.lab import Lab

MAIL = {"host": "mail", "from": "sliceq@example.org", "domain": "example.org", "addresses": {"ci": "team@example.com"}}
AT_THE_END = Notify((Occasion.END,))


def send(target, owner="ada", **facts):
    notice = Notice(
        id="lab/7", time=1, notify=AT_THE_END, occasion=Occasion.END, name=name_of("a"), owner=owner, **facts
    )
    asyncio.run(sender_for(Target.model_validate(target), "https://sliceq.example/")(notice))


@pytest.mark.parametrize(
    ("owner", "address"),
    [
        ("ada", "ada@example.org"),
        ("oidc:ada", "ada@example.org"),
        ("oidc:ada@example.org", "ada@example.org"),
        ("ci", "team@example.com"),
        *((owner, None) for owner in (None, "a@example.com", "a@example.com,b@example.org", "a\nBcc: b", "a%b.com")),
    ],
)
def test_an_owners_name_leads_to_no_address_outside_the_domain(owner, address):
    assert Target.model_validate({"mail": MAIL}).mail.address_of(owner) == address


@pytest.mark.parametrize(
    ("names", "owner", "words"),
    [
        (("chat",), "ada", "chat is no target for vision"),
        (("mail",), "a b", "has no address"),
        ((), "ada", "no default"),
    ],
)
def test_a_wish_that_would_be_passed_over_is_refused(names, owner, words):
    chat = {"slack": {"url": "https://chat.example"}, "projects": ["speech"], "default": True}
    targets = Targets.model_validate({"targets": {"mail": {"mail": MAIL}, "chat": chat}})
    with pytest.raises(Refused, match=f"{words}.*among: mail$"):
        targets.check(Notify((Occasion.END,), names), "vision", owner)


def test_a_request_names_a_target_and_never_a_url():
    with pytest.raises(Refused, match=r"notify\.targets\[0\]"):
        Lab().send(create("a", notify="end", notify_to="https://example.com/hook"))


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"slack": "https://hooks.example/hush"}, "a.slack: must be an object"),
        ({"slack": {"url": "ftp://hooks.example/hush"}}, "http or https"),
        ({"cloudEvents": {"url": "https://x.example", "secret": "hush"}}, "at least 24 bytes"),
        ({"mail": {**MAIL, "password": "hush"}}, "go together"),
        ({"mail": {**MAIL, "to": "all@example.org"}}, "either `to`"),
        ({"default": True}, "just one of"),
    ],
)
def test_a_mistake_in_the_file_is_named_without_repeating_a_secret(tmp_path, target, words):
    (tmp_path / "targets").write_text(json.dumps({"targets": {"a": target}}))
    with pytest.raises(SliceqError, match=words) as error:
        read_targets_file(tmp_path / "targets")
    assert "hush" not in str(error.value)


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_mail_goes_over_starttls_with_a_password_and_only_to_a_trusted_server(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"right", handled=False)

    with MailServer(tls_context=context, auth_required=True, authenticator=check) as server:
        right, wrong = (server.target(tls="starttls", user="sliceq", password=word) for word in ("right", "wrong"))
        for target, words in ((right, "CERTIFICATE_VERIFY_FAILED"), ({**wrong, "ca": ca}, "535")):
            with pytest.raises(Down, match=words):
                send(target)
        send({**right, "ca": ca}, reason="EXPIRED", error="é\r\n.\r\nBcc: b@example.com")
    (message,) = server.messages
    assert (message["To"], server.subjects()) == ("ada@example.org", ["vision/a has ended: EXPIRED"])
    assert "Why: é  .  Bcc: b@example.com" in message.get_content()
    assert "https://sliceq.example/#/request?name=projects%2Fvision" in message.get_content()


def test_one_refused_address_does_not_count_as_a_dead_server():
    with MailServer() as server:
        server.refusals = {"gone@example.org": "550 No such user", "full@example.org": "452 Mailbox full"}
        for owner, kind in (("gone", Rejected), ("full", Deferred)):
            with pytest.raises(kind):
                send(server.target(), owner)


def test_a_cloud_event_is_signed_and_slack_gets_text_that_mentions_nobody():
    with Webhook() as hook:
        send({"cloudEvents": {"url": hook.url, "secret": SECRET}}, hosts=["h1"])
        send({"slack": {"url": hook.url}}, owner="<!channel>")
        for hook.status, kind in ((400, Rejected), (429, Down), (302, Down)):
            with pytest.raises(kind):
                send({"slack": {"url": hook.url}})
    headers, body = hook.calls[0]
    event = Verifier(SECRET).verify(body, headers)
    assert (event["type"], event["id"]) == ("sliceq.notification.v1", headers["webhook-id"])
    assert event["data"] == {"occasion": "END", "name": name_of("a"), "owner": "ada", "hosts": ["h1"]}
    assert "Owner: &lt;!channel&gt;" in hook.bodies()[1]["text"]
