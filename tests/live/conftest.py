import pytest

from tests.live.harness import Receiver, Service


@pytest.fixture
def start_service(tmp_path):
    services = []

    def start_service(*arguments, **settings):
        services.append(service := Service(tmp_path, *arguments, **settings))
        return service.start()

    yield start_service
    for service in services:
        service.kill()
        assert "Traceback" not in service.log


@pytest.fixture
def receiver():
    yield (receiver := Receiver())
    receiver.server.shutdown()
    receiver.server.server_close()
