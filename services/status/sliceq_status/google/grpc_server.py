"""The gRPC server, and its port."""

import grpc
import structlog

from sliceq.model import limits
from sliceq.model.errors import SliceqError
from sliceq.runtime.ports import GRPC_PORT, listen
from sliceq.runtime.web import NotReady
from sliceq_status.access.gate import Gate
from sliceq_status.google.grpc_calls import Dispatcher
from sliceq_status.google.grpc_health import add_health
from sliceq_status.google.grpc_reflection import add_reflection
from sliceq_status.google.service import TpuService
from sliceq_status.options import StatusOptions

_log = structlog.get_logger()


async def start_grpc(service: TpuService, gate: Gate, not_ready: NotReady, options: StatusOptions) -> grpc.aio.Server:
    settings = [
        ("grpc.so_reuseport", int(options.held_ports)),  # or two systems could share a port, and each other's calls
        ("grpc.max_receive_message_length", limits.ADMIN_BYTES),
    ]
    server = grpc.aio.server(interceptors=[Dispatcher(service, gate)], options=settings)
    add_health(server, not_ready)
    add_reflection(server)
    try:
        port = _bind(server, options, options.grpc_port or GRPC_PORT)
    except SliceqError:
        if options.grpc_port:
            raise
        port = _bind(server, options, 0)
        _log.warning(f"port {GRPC_PORT} is taken, so gRPC gets a free one; choose one with --grpc-port")
    await server.start()
    _log.info("serving gRPC", grpcPort=port)
    return server


def _bind(server: grpc.aio.Server, options: StatusOptions, port: int) -> int:
    listen(options.bind, port, "--grpc-port", shared=options.held_ports).close()  # gRPC would not say what is wrong
    address = f"[{options.bind}]:{port}" if ":" in options.bind else f"{options.bind}:{port}"
    try:
        if options.tls is None:
            return server.add_insecure_port(address)
        pair = options.tls.key.read_bytes(), options.tls.certificate.read_bytes()
        return server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    except RuntimeError:
        raise SliceqError(f"Cannot serve gRPC on {address}; choose another --grpc-port.") from None
