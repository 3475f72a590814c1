import json
import re
from pathlib import Path

import pytest

from fusedet.cli.serve import serve
from tests.deployment.tools import output_of
from tests.support.data import ROOT


@pytest.mark.parametrize("files", [["compose.yaml"], ["compose.yaml", "compose.gpu.yaml"]])
def test_compose_reads_the_files_and_all_that_they_name_exists(files):
    flags = [f"--file={ROOT / 'docker' / file}" for file in files]
    services = json.loads(output_of("docker-compose", *flags, "config", "--format=json"))[
        "services"
    ]
    mounted = [
        each["source"]
        for service in services.values()
        for each in service["volumes"]
        if each["type"] == "bind"
    ]
    assert len(mounted) == 5 and all(Path(source).exists() for source in mounted)
    build = services["fusedet"]["build"]
    recipe = Path(build["context"], build["dockerfile"]).read_text()
    known = {option.envvar for option in serve.params} | {
        "FUSEDET_CACHE_DIR",
        "FUSEDET_HEADERS_URL",
    }
    assert services["fusedet"]["image"] == f"fusedet-{build['dockerfile'][-3:]}"
    assert set(re.findall(r"FUSEDET_\w+", recipe)) <= known
