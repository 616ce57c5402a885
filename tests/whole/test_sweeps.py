import os
import subprocess
import sys
from pathlib import Path

import pytest

import nla
from nla.cli import main

# Runs each job of the array at once, with the variables that Slurm would set.
SBATCH = """#!/bin/bash
cp "$1" submitted.sh
for task in 0 1; do
  SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task SLURM_NTASKS=1 SLURM_JOB_NUM_NODES=1 SLURM_NODEID=0 \\
    SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_JOB_NODELIST=localhost bash submitted.sh >$task.log 2>&1 &
done
echo Submitted batch job 7
"""
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do [[ $1 == --output || $1 == --error ]] && shift; shift; done
exec "$@"
"""


@pytest.mark.parametrize("launcher", ["slurm", pytest.param("joblib", marks=pytest.mark.slow)])
def test_a_launcher_runs_a_sweep(command, tmp_path, launcher):
    for name, script in {"sbatch": SBATCH, "srun": SRUN, "sacct": "#!/bin/sh\n", "scancel": "#!/bin/sh\n"}.items():
        Path(name).write_text(script)
        Path(name).chmod(0o755)
    sweep = [*command("capture", "sweep"), "--multirun", "layers=[0],[2]", f"hydra/launcher={launcher}"]
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([sys.executable, "-m", "nla", *sweep], env=environment, check=True, timeout=100)
    assert [nla.Activations.load(f"sweep/{job}").layers for job in range(2)] == [[0], [2]]
    assert launcher != "slurm" or "#SBATCH --gres=gpu:1" in Path("submitted.sh").read_text()


def test_a_job_that_fails_is_named_after_the_others_have_run(command, refused):
    assert "no layer 9" in refused([*command("capture", "sweep"), "--multirun", "layers=[9],[2]"], midway=True)
    assert nla.Activations.load("sweep/1").layers == [2]
    assert "Add --multirun" in refused([*command("capture", "other"), "hydra/launcher=slurm"])


@pytest.mark.parametrize(
    ("study", "typed", "meant"),
    [("train", "train.minuts=1", "train.minutes"), ("memorization", "options=a", "data.options")],
)
def test_a_mistyped_setting_gets_its_likely_name(refused, study, typed, meant):
    assert refused(["run", f"experiment={study}", typed]).endswith(f"Did you mean {meant}?")


def test_the_large_preset_composes(capsys):
    assert main(["train", "size=7b", "--cfg", "job"]) == 0
    assert "Qwen/Qwen2.5-7B-Instruct" in capsys.readouterr().out
