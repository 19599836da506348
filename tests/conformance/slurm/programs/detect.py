import json
import os
from pathlib import Path

from jax._src.clusters import ClusterEnv
from lightning_fabric.plugins.environments import SLURMEnvironment

assert SLURMEnvironment.detect()
it = SLURMEnvironment()
it.validate_settings(num_devices=2, num_nodes=2)
found = {
    "lightning": [it.global_rank(), it.local_rank(), it.node_rank(), it.world_size(), it.main_address, it.main_port],
    "jax": ClusterEnv.auto_detect_unset_distributed_params(None, None, None, None, None, None),
    "gpus": len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")),
}
Path(f"rank-{it.global_rank()}").write_text(json.dumps(found))
