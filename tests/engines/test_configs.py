import json
import os
import subprocess

import pytest
from helpers import ROOT

from forewarn.pipelines.export import export
from forewarn.service.engines import load_fleet

pytestmark = pytest.mark.slow

CHECK = """
import json, sys
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser, serve = FlexibleArgumentParser(), ServeSubcommand()
serve.subparser_init(parser.add_subparsers(dest="subparser"))
accepted = []
for arguments in json.loads(sys.argv[1]):
    try:
        serve.validate(parser.parse_args(arguments))
        accepted.append(True)
    except (SystemExit, ValueError, TypeError):
        accepted.append(False)
print(json.dumps(accepted))
"""


def test_vllms_own_parser_accepts_every_shipped_config_and_export(vllm_python, trained, tmp_path):
    fleets = [load_fleet(path) for path in ROOT.glob("configs/serve/*.yaml")]
    good = [fleet.arguments(name) for fleet in fleets for name in fleet.running]
    good += [export(trained, tmp_path / str(adapter), adapter)[1:] for adapter in (True, False)]
    bad = [[*good[0], "--no-such-flag"], [*good[0], "--max-lora-rank", "7"]]
    done = subprocess.run(
        [vllm_python, "-c", CHECK, json.dumps(good + bad)],
        env={"VLLM_TARGET_DEVICE": "cpu"} | dict(os.environ),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert len(good) >= 12
    assert json.loads(done.stdout.splitlines()[-1]) == [True] * len(good) + [False] * 2, done.stderr[-3000:]
