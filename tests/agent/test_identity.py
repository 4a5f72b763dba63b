import pytest

from stepwatch.agent.identity import workload_name

POD = {"KUBERNETES_SERVICE_HOST": "kubernetes"}


@pytest.mark.parametrize(
    ("environment", "script", "host", "name"),
    [
        ({}, "/srv/pretrain.py", "node-7", "pretrain"),
        ({}, "/srv/llama/main.py", "node-7", "llama"),
        ({}, "-c", "node-7", "python"),
        ({}, "/lib/ipykernel_launcher.py", "node-7", "notebook"),
        ({"STEPWATCH_NAME": "mine", "SLURM_JOB_ID": "81"}, "train.py", "node-7", "mine"),
        ({"SLURM_JOB_ID": "81", "SLURM_JOB_NAME": "llama.sbatch"}, "train.py", "node-7", "llama-81"),
        ({"SLURM_JOB_ID": "81", "SLURM_JOB_NAME": "wrap"}, "train.py", "node-7", "train-81"),
        (POD, "train.py", "llama-70b-master-0", "llama-70b"),
        (POD, "train.py", "llama-70b-worker-12", "llama-70b"),
        (POD, "train.py", "llama-3-x7k2p", "llama"),
        (POD, "train.py", "tuner-5d4f8c7b9-x7k2p", "tuner"),
        (POD, "train.py", "llama-train", "llama-train"),
        (POD | {"MASTER_ADDR": "llama-node-0-0.llama"}, "train.py", "llama-others-1-3", "llama"),
        (POD | {"MASTER_ADDR": "10.0.0.7"}, "train.py", "llama-5", "llama"),
        (POD | {"MASTER_ADDR": "localhost"}, "train.py", "llama-0", "llama"),
    ],
)
def test_name(environment, script, host, name):
    assert workload_name(environment, script, host) == name
