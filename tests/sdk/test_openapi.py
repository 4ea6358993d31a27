"""/v1/openapi.json against the OpenAPI Initiative's own schema for 3.1."""

import json
import subprocess
from pathlib import Path

from harness import HANG_SECONDS, Edge

VALIDATE = Path(__file__).with_name("node_modules") / ".bin" / "validate-api"


def test_the_document_is_valid_openapi(instance):
    def validate(document):
        path = instance.write("openapi.json", document)
        return subprocess.run([VALIDATE, path], capture_output=True, timeout=HANG_SECONDS)

    document = Edge(instance).get("/v1/openapi.json").json()
    done = validate(document)
    assert done.returncode == 0 and json.loads(done.stdout)["valid"], done

    del document["components"]["schemas"]["ExecResult"]
    assert validate(document).returncode != 0
