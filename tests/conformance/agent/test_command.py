import ssl

import pytest
import trustme

from tests.support.agents import TOKEN, MockStatus, running_agent, work
from tests.support.processes import sliceq


def test_orders_and_logs_go_over_tls_with_a_token_from_a_file(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    (tmp_path / "token").chmod(0o600)
    flags = "--tls-ca", tmp_path / "ca.pem", "--token-file", tmp_path / "token"
    variables = {"SLICEQ_TOKEN": "", "SLICEQ_ALLOW_UNAUTHENTICATED": "0"}
    with running_agent(tmp_path, *flags, tls=tls, env=variables) as agent:
        agent.status.run(each := work("echo $SLICEQ_TLS_CA"))
        assert agent.status.log(each) == f"{tmp_path}/ca.pem\n"


def test_with_several_replicas_any_gives_orders_and_each_gets_logs(tmp_path):
    first, second = MockStatus(), MockStatus()
    first.refuse(503)
    with running_agent(tmp_path, "--url", f"{first.url},{second.url}"):
        second.run(each := work("echo hello"))
        assert [first.log(each), second.log(each)] == ["hello\n"] * 2
    first.close()
    second.close()


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ([], "that token is not known"),
        (["--url", "ftp://127.0.0.1:1"], "is not an HTTP URL"),
        (["--url", "http://[oops"], "is not an HTTP URL"),
        (["--data", "/dev/null/x"], "Cannot use /dev/null/x"),
        (["--token", "caf\N{LATIN SMALL LETTER E WITH ACUTE}"], "characters that no token has"),
        (["--url", "https://127.0.0.1:1", "--tls-ca", __file__], "is not a PEM certificate"),
        (["--host", "a/b"], "--host"),
    ],
)
def test_an_agent_that_cannot_work_says_why(tmp_path, flags, says):
    status = MockStatus()
    status.refuse(401, "that token is not known")
    given = {"--url": status.url, "--location": "here", "--host": "h1", "--data": tmp_path, "--token": TOKEN}
    given |= dict(zip(flags[::2], flags[1::2], strict=True))
    result = sliceq("agent", *(word for pair in given.items() for word in pair), "--allow-unauthenticated")
    status.close()
    assert result.returncode != 0
    assert says in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
