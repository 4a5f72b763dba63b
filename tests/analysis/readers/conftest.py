import pytest

from stepwatch.analysis.analyze import analyze_file


@pytest.fixture
def analyze(tmp_path):
    def analyze(content):
        path = tmp_path / "input"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return analyze_file(path)

    return analyze
