import socket

from heaplab.monitoring.programs import _free_port


def test_a_port_is_taken_while_it_listens_and_free_as_soon_as_it_has_closed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert _free_port(port) != port
        with socket.create_connection(("127.0.0.1", port)):
            server.accept()[0].close()  # the side that closes first keeps the connection in TIME_WAIT
    assert _free_port(port) == port
