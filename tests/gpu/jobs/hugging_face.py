import torch
from common import DEVICE, WIDTH, report, should_stop
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Stop(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = should_stop()


rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(1000, (512, 128))]
model = GPT2LMHeadModel(GPT2Config(vocab_size=1000, n_embd=WIDTH, n_layer=2, n_head=4))
arguments = TrainingArguments(
    "output",
    max_steps=10**6,
    gradient_accumulation_steps=2,
    fp16=DEVICE == "cuda",
    eval_strategy="steps",
    eval_steps=50,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:16], callbacks=[Stop()])
trainer.train()
report(trainer.state.global_step)
