"""Kafka's TLS and SASL settings, before any broker is asked."""

import click
import pytest
import trustme
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from sliceq import SliceqError
from sliceq.client.local_systems import LocalKafka, announced
from sliceq.log.kafka.security import Sasl, Security, Tls
from sliceq_cli.main import cli
from sliceq_cli.operate import kafka_options
from sliceq_cli.operate.kafka_options import security_options, service_environment
from sliceq_cli.operate.log_options import cluster_of
from sliceq_cli.operate.log_options import kafka_options as on_call_options


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ca = trustme.CA()
    own = ca.issue_cert("client.test")
    ca.cert_pem.write_to_path("ca")
    own.cert_chain_pems[0].write_to_path("cert")
    own.private_key_pem.write_to_path("key")
    ca.private_key_pem.write_to_path("other-key")
    locked = serialization.load_pem_private_key(own.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"x")
    )
    contents = {"locked": locked, "password": b"hunter2\n", "empty": b"", "two": b"a\nhunter2", "wide": b"\xff\xfeh\0"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)


def flags_of(*arguments, env=None):
    command = click.command()(security_options(lambda kafka_flags: kafka_flags))
    return CliRunner().invoke(command, arguments, env=env, standalone_mode=False).return_value


@pytest.mark.parametrize("saved", ["é x ", "é x \n", "é x \r\n", "\ufeffé x \r\n", "\né x \n\n"])
def test_a_password_file_reads_the_same_however_an_editor_saved_it(tmp_path, saved):
    (tmp_path / "password").write_bytes(saved.encode())
    assert flags_of("--kafka-user", "ada", "--kafka-password-file", "password").security.sasl.password == "é x "


def test_a_flag_beats_the_variable_of_the_other_way_to_give_a_password():
    variables = {"SLICEQ_KAFKA_USER": "ada", "SLICEQ_KAFKA_PASSWORD": "old", "SLICEQ_KAFKA_PASSWORD_FILE": "empty"}
    assert flags_of("--kafka-password-file", "password", env=variables).security.sasl.password == "hunter2"
    assert flags_of("--kafka-password", "new", env=variables).security.sasl.password == "new"


def test_no_repr_shows_the_password():
    flags = flags_of("--kafka-user", "ada", "--kafka-password", "hunter2")
    shown = repr([flags, cluster_of("127.0.0.1:1", "sliceq", flags)])
    assert "ada" in shown
    assert "hunter2" not in shown


def test_a_child_gets_the_same_settings_whatever_variables_we_have(tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEQ_KAFKA_PASSWORD_FILE", "empty")
    monkeypatch.setenv("SLICEQ_KAFKA_TLS", "true")
    full = Security(Tls(tmp_path / "ca", tmp_path / "cert", tmp_path / "key"), Sasl("PLAIN", "ada", " hunter2 "))
    for security in (full, Security(Tls()), Security()):
        environment = service_environment(kafka_options.flags_of(security))
        assert kafka_options.parse_flags(kafka_options.flags_of(security)).security == security
        ours = dict.fromkeys(("SLICEQ_KAFKA_PASSWORD_FILE", "SLICEQ_KAFKA_TLS"))
        assert flags_of(env=ours | environment).security == security


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--kafka-user ada", "needs --kafka-password-file"),
        ("--kafka-password hunter2", "needs --kafka-user"),
        ("--kafka-user ada --kafka-password hunter2 --kafka-password-file password", "exclude each other"),
        ("--kafka-user ada --kafka-password-file hunter2", "No such file"),
        ("--kafka-user ada --kafka-password-file empty", "must hold one line"),
        ("--kafka-user ada --kafka-password-file two", "must hold one line"),
        ("--kafka-user ada --kafka-password-file wide", "not UTF-8"),
        ("--kafka-sasl-mechanism GSSAPI", "is not one of"),
        ("--kafka-ca missing", "missing: No such file"),
        ("--kafka-ca password", "holds no certificate"),
        ("--kafka-key key", "goes with --kafka-cert"),
        ("--kafka-cert cert", "a certificate and its own key"),
        ("--kafka-cert cert --kafka-key other-key", "a certificate and its own key"),
        ("--kafka-cert cert --kafka-key locked", "is encrypted"),
    ],
)
def test_a_bad_setting_is_named_and_the_password_is_not(flags, cause):
    result = CliRunner().invoke(cli, ["audit", "--kafka", "127.0.0.1:1", *flags.split()], catch_exceptions=False)
    assert result.exit_code in (1, 2)
    assert cause in result.stderr
    assert "hunter2" not in result.output


def test_settings_for_kafka_do_not_matter_to_a_command_that_reads_a_file():
    result = CliRunner().invoke(cli, ["audit", "--events", "empty", "--json"], env={"SLICEQ_KAFKA_CA": "missing"})
    assert result.output == "[]\n"


@pytest.mark.parametrize("command", ["demo", "up --fleet missing --data data"])
def test_the_embedded_broker_does_not_pretend_to_be_secured(command):
    result = CliRunner().invoke(cli, [*command.split(), "--kafka-tls"])
    assert result.exit_code == 2
    assert "--kafka-tls goes with --kafka" in result.stderr


def local(address, prefix="sliceq"):
    return announced(LocalKafka(address, prefix, {"user": "sliceq", "password": f"for {address}"}))


def reached(line=""):
    """Where an on-call command would go, and with which password."""
    found = []

    @click.command()
    @on_call_options
    def command(kafka, topic_prefix, kafka_flags):
        found.append(cluster_of(kafka, topic_prefix, kafka_flags))

    CliRunner().invoke(command, line.split(), catch_exceptions=False)
    return found[0].bootstrap, found[0].prefix, found[0].security.sasl and found[0].security.sasl.password


def test_the_password_of_a_local_broker_goes_only_to_that_broker_while_it_runs():
    with local("127.0.0.1:1", "lab"):
        assert reached() == reached("--kafka localhost:1") == ("127.0.0.1:1", "lab", "for 127.0.0.1:1")
        for other in ("127.0.0.1:2", "127.0.0.1:1,127.0.0.1:2", "elsewhere:1"):
            assert reached(f"--kafka {other}") == (other, "sliceq", None)
        assert reached("--kafka-user me --kafka-password mine --topic-prefix p") == ("127.0.0.1:1", "p", "mine")
    assert reached() == ("127.0.0.1:9092", "sliceq", None)


def test_of_several_local_systems_none_is_guessed():
    with local("127.0.0.1:1"), local("127.0.0.1:2"):
        assert reached("--kafka 127.0.0.1:2")[2] == "for 127.0.0.1:2"
        with pytest.raises(SliceqError, match="Several systems"):
            reached()
