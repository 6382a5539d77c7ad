import pytest


@pytest.fixture(autouse=True)
def no_model_and_no_server(request):
    if heavy := {"whisper", "mt5", "s3"}.intersection(request.fixturenames):
        pytest.fail(f"A test that needs {' or '.join(sorted(heavy))} belongs in tests/integration.")
