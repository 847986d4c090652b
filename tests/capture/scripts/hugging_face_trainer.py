"""Hugging Face's Trainer: 3 micro-batches of 2, so 6 samples a step on each rank."""

import torch
import transformers


class Announce(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        print(f"rank {args.process_index} step {state.global_step}")


config = transformers.GPT2Config(
    vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
arguments = transformers.TrainingArguments(
    output_dir="trainer_output",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=3,
    gradient_checkpointing=True,
    max_steps=300,
    use_cpu=True,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
dataset = [{"input_ids": row, "labels": row} for row in torch.randint(50, (4000, 16))]
model = transformers.GPT2LMHeadModel(config)
transformers.Trainer(model, arguments, train_dataset=dataset, callbacks=[Announce()]).train()
