"""The line that sets how often a training evaluates or saves, in the terms of its trainer."""

from rankscope._analysis.advice.case import Case

_SETTINGS = {
    ("lightning", "evaluation"): "Trainer(val_check_interval={}, check_val_every_n_epoch=None)",
    ("lightning", "checkpoint"): "ModelCheckpoint(every_n_train_steps={})",
    ("transformers", "evaluation"): 'TrainingArguments(eval_strategy="steps", eval_steps={})',
    ("transformers", "checkpoint"): 'TrainingArguments(save_strategy="steps", save_steps={})',
}


def line(case: Case, kind: str, steps: int, function: str) -> str:
    if setting := _SETTINGS.get((case.context.trainer or "", kind)):
        return setting.format(steps)
    return f"if step % {steps} == 0: {function}(...)"
