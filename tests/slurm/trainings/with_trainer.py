"""Hugging Face's Trainer with 4 samples a rank. It resumes from `out` and keeps two checkpoints."""

import os

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

arguments = transformers.TrainingArguments(
    output_dir="out",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    max_steps=int(os.environ.get("STEPS", 1000)),
    save_steps=5,
    save_total_limit=2,
    use_cpu=True,
    ddp_backend="gloo" if int(os.environ.get("WORLD_SIZE", 1)) > 1 else None,
    report_to=[],
    disable_tqdm=True,
)
config = transformers.GPT2Config(
    vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
dataset = [{"input_ids": row, "labels": row} for row in torch.randint(50, (4000, 16))]
trainer = transformers.Trainer(
    transformers.GPT2LMHeadModel(config), arguments, train_dataset=dataset
)
last = get_last_checkpoint("out")
print("resumed from", last and last.rpartition("-")[2])
trainer.train(resume_from_checkpoint=last)
