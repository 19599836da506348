"""Finds out why a broker turns us away, since aiokafka reports every cause as "unable to bootstrap".

A cause is named only on evidence: a broker that is starting, or a proxy with nothing behind it, also hangs up.
The password goes out only as the settings say; the other probes carry none.
"""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import IllegalSaslStateError, KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError
from aiokafka.protocol.admin import SaslHandShakeRequest
from aiokafka.protocol.metadata import MetadataRequest

from sliceq.log.kafka.cluster import Cluster
from sliceq.log.kafka.failures import causes
from sliceq.log.kafka.security import Security

Address = tuple[str, int]

_PROBE_SECONDS = 3
_FAILURES = (KafkaError, OSError)
_WRONG_NAME = (62, 64)
"""OpenSSL's codes for a certificate of another host name, and of another address."""


def addresses_of(cluster: Cluster) -> set[Address]:
    return {(host, port) for host, port, _ in collect_hosts(cluster.bootstrap.split(","))}


async def why_turned_away(cluster: Cluster) -> str | None:
    """Tries the addresses that were given, then those that the brokers advertise."""
    advertised: set[Address] = set()

    async def probe(address: Address) -> str | None:
        try:
            async with connected(address, cluster.security) as connection:
                metadata = await connection.send(MetadataRequest([]))
        except _FAILURES as error:
            cause = await _cause(address, cluster.security, error)
            return cause and f"Kafka at {address[0]}:{address[1]} {cause}."
        advertised.update((host, port) for _, host, port, *_ in metadata.brokers)
        return None

    found = await asyncio.gather(*map(probe, sorted(addresses_of(cluster))))
    if advertised:  # one way in is enough
        found = await asyncio.gather(*map(probe, sorted(advertised)))
    return next(filter(None, found), None)


@contextlib.asynccontextmanager
async def connected(address: Address, security: Security) -> AsyncIterator[Any]:
    async with asyncio.timeout(_PROBE_SECONDS):
        connection = await create_conn(*address, client_id="sliceq", **security.client_settings())
        try:
            yield connection
        finally:
            connection.close()


async def _cause(address: Address, security: Security, error: Exception) -> str | None:
    if isinstance(error, ConnectionRefusedError | TimeoutError):
        return None
    if stated := _stated_cause(security, error):
        return stated
    mechanisms = await _mechanisms(address, Security(security.tls))
    if mechanisms and not security.sasl:
        return f"requires SASL ({', '.join(mechanisms)}); give --kafka-user, a password and --kafka-sasl-mechanism"
    if mechanisms and security.sasl and security.sasl.mechanism not in mechanisms:
        return f"does not offer {security.sasl.mechanism}; set --kafka-sasl-mechanism to {' or '.join(mechanisms)}"
    if mechanisms is not None:
        return None
    if security.tls and await _mechanisms(address, Security()) is not None:
        return "does not speak TLS; use its TLS port, or leave out --kafka-tls, --kafka-ca and --kafka-cert"
    if not security.tls and await _speaks_tls(address):
        return "requires TLS; give --kafka-tls, or --kafka-ca with its authority's certificate"
    return None


def _stated_cause(security: Security, error: Exception) -> str | None:
    for cause in causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            detail = cause.verify_message.rstrip(".")
            if cause.verify_code in _WRONG_NAME:
                return f"has a certificate for another name ({detail}); reach it by a name in its certificate"
            return f"has a certificate that is not trusted ({detail}); check it, and --kafka-ca"
        if isinstance(cause, ssl.SSLError) and security.tls and _is_certificate_alert(cause):
            if security.tls.cert:
                return f"does not accept the client certificate {security.tls.cert}; check its issuer and its dates"
            return "requires a client certificate; give --kafka-cert and --kafka-key"
        if isinstance(cause, SaslAuthenticationFailed) and security.sasl:
            return f"refused the password of {security.who} ({security.sasl.mechanism}); check all three"
        if isinstance(cause, IllegalSaslStateError):
            return "does not use SASL; use its SASL port, or leave out --kafka-user and the password"
    return None


def _is_certificate_alert(error: ssl.SSLError) -> bool:
    reason = getattr(error, "reason", None) or ""
    return "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason)


async def _mechanisms(address: Address, security: Security) -> list[str] | None:
    """Empty for a listener without SASL; None if no broker answers."""
    try:
        async with connected(address, security) as connection:
            response = await connection.send(SaslHandShakeRequest("NONE"))
    except _FAILURES:
        return None
    return sorted(response.enabled_mechanisms) if response.error_code == UnsupportedSaslMechanismError.errno else []


async def _speaks_tls(address: Address) -> bool:
    trusting_nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await asyncio.open_connection(*address, ssl=trusting_nobody)
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return True
