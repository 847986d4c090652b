"""What of a command and of a failure may be passed on."""

import base64
import random
import shlex

import pytest

from rankscope._pipeline.campaign import excerpts, harmless, labels


@pytest.mark.parametrize(
    "value",
    [
        "fp32",
        "bf16-mixed",
        "small",
        "large",
        "ResNet50",
        "vit_b_16",
        "AdamW",
        "gpt2-xl",
        "7b",
        "1e-4",
        "0.0003",
        "-1",
        "67108864",
        "1,2,4",
        "512x512",
        "True",
        "meta-llama/Llama-2-7b-hf",
    ],
)
def test_ordinary_settings_stay_readable(value):
    assert harmless.command(["train", "--choice", value, f"a.b={value}"])[2:] == [
        value,
        f"a.b={value}",
    ]


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("/env/bin/python -u /home/me/Train.py --lr 0.1", "python -u Train.py --lr 0.1"),
        ("python -m pkg.fit --config /a/my_exp.yaml", "python -m pkg.fit --config my_exp.yaml"),
        ("t --db swordfish hunter2 --id=83749201748", "t --db *** *** --id=***"),
        ("t --pin 1234 --api-key=small --tokens 512", "t --pin *** --api-key=*** --tokens 512"),
        ("t --password2 1234 --secret_id 5678", "t --password2 *** --secret_id ***"),
        ("t -phunter2 -np 2 -Zx9Qw", "t *** -np 2 ***"),
        ("t https://me:pw@host/x.py 'Bearer abc' abcd= QuJd=x", "t *** *** *** ***"),
        ("env A_B=hunter2 python -c 'login(1)'", "env A_B=*** python -c ***"),
        ("t +w.team=acme ++bs=8 --data /scratch/acme", "t +w.team=*** ++bs=8 --data ***"),
    ],
)  # fmt: skip
def test_a_command_keeps_names_and_harmless_values_only(typed, shown):
    assert " ".join(harmless.command(shlex.split(typed))) == shown


@pytest.mark.parametrize("prefix", ["", "--x=", "a="])
def test_a_random_token_is_hidden_wherever_it_stands(prefix):
    source = random.Random(0)
    for raw in (source.randbytes(source.randint(8, 32)) for _ in range(500)):
        for encode in (base64.b16encode, base64.b32encode, base64.b64encode):
            token = encode(raw).decode()
            assert harmless.command(["t", prefix + token]) == ["t", f"{prefix}***"], token


def test_hidden_values_stay_distinct():
    values = ["small", "acme", "value2", "/her/a.yaml", "/you/a.yaml", "/you/big.yaml"]
    shown = labels.shown([{"model": value} for value in values])
    expected = ["small", "value2x", "value2", "value4", "value5", "big.yaml"]
    assert [point["model"] for point in shown] == expected


@pytest.mark.parametrize(
    ("reason", "shown"),
    [
        ("Rank 1 exited (KeyError: 'hunter2) and (x'). Mend it.",
         "Rank 1 exited (KeyError). Mend it."),
        ("Capture failed (OSError: [Errno 28] No space left on device: '/hunter2').",
         "Capture failed (OSError: No space left on device)."),
        ("Slurm refused the job (bad --comment hunter2). Check it.",
         "Slurm refused the job. Check it."),
        ("It wrote /hunter2/model.pt, /a/hunter2 and s3://k:hunter2@b.",
         "It wrote model.pt, *** and ***"),
        ("Call init_process_group() or hvd.init().", "Call init_process_group() or hvd.init()."),
    ],
)  # fmt: skip
def test_a_reason_keeps_our_sentence_and_the_kind_of_error(reason, shown):
    assert excerpts.of_reason(reason) == shown == excerpts.of_reason(shown)


def test_output_keeps_the_place_and_the_type_of_an_exception():
    said = """logging in with hunter2
[rank1]: Traceback (most recent call last):
[rank1]:   File "/home/hunter2/train.py", line 12, in <module>
[rank1]:     login("hunter2")
[rank1]: auth.BadLogin: hunter2
Hunter2
torch.OutOfMemoryError: CUDA out of memory. Tried hunter2"""
    assert excerpts.of_output(said).split("\n") == [
        "Traceback (most recent call last):",
        '  File "train.py", line 12, in <module>',
        "auth.BadLogin",
        "torch.OutOfMemoryError: CUDA out of memory",
        "(The full text of 4 lines is only in the run's log.)",
    ]
