import traceback

from quick import torch


class Broken(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from range(30)
        raise KeyError


weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weight])


def train():
    for _ in torch.utils.data.DataLoader(Broken()):
        weight.sum().backward()
        optimizer.step()


for call in (
    train,
    lambda: weight.backward(torch.ones(2), inputs=[torch.ones(2)]),
    lambda: optimizer.step(lambda: 1 / 0),
    lambda: torch.save(weight, "no folder/model.pt"),
    lambda: torch.autograd.profiler._prepare_profiler(),
    lambda: torch.autograd.profiler._enable_profiler(),
    lambda: torch.autograd.profiler._disable_profiler(None),
    lambda: __import__("safetensors.torch"),
):
    try:
        call()
    except Exception as error:
        print(type(error), [(each.name, each.lineno) for each in traceback.extract_tb(error.__traceback__)])
