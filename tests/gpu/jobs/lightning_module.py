import lightning
import torch
from common import loader, network, report, should_stop


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def training_step(self, batch):
        self.trainer.should_stop = should_stop()
        return self.network(batch).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.network(batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(
    max_epochs=-1,
    devices=1,
    accumulate_grad_batches=2,
    limit_val_batches=4,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Model(), loader(), loader())
report(trainer.global_step)
