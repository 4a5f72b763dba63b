from gevent import monkey

monkey.patch_all()

import os  # noqa: E402
import signal  # noqa: E402
import time  # noqa: E402

import torch  # noqa: E402

model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters())
while not os.path.exists("stop"):
    model(torch.ones(8)).sum().backward()
    optimizer.step()
    time.sleep(0.001)  # the agent's turn
assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()
