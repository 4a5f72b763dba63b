import torch

a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
for batch in range(10_000):
    for _ in range(100):
        a @ a
    torch.cuda.synchronize()
    if batch == 10:
        print(torch.cuda.get_device_properties(0).uuid, torch.cuda.get_device_capability()[0], flush=True)
