"""One rank of DDP, FSDP or DeepSpeed ZeRO-2, with two parameter groups and two micro-batches a step."""

import sys

import torch
import torch.distributed as dist
from common import DEVICE, batches, network, report, should_stop

kind = sys.argv[1]
dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
model = network().to(DEVICE)
if kind == "fsdp":
    from torch.distributed.fsdp import fully_shard

    for layer in (*model, model):
        fully_shard(layer)
groups = [{"params": [p for p in model.parameters() if p.ndim == ndim]} for ndim in (1, 2)]
optimizer = torch.optim.AdamW(groups)
if kind == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model)
elif kind == "deepspeed":
    import deepspeed

    config = {
        "train_micro_batch_size_per_gpu": 64,
        "gradient_accumulation_steps": 2,
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": 2},
    }
    model, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)

for number, batch in enumerate(batches(), 1):
    if kind == "deepspeed":
        model.backward(model(batch.bfloat16()).square().mean())
        model.step()
    else:
        model(batch).square().mean().backward()
        if number % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()
    if number % 2 == 0 and should_stop():
        report(number // 2)
        break
dist.destroy_process_group()
