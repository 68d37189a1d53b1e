"""Fine-tune MiniLM to tell which of Python's modules a sentence of documentation is from.

    python examples/fine_tune.py [BUDGET]

It needs the extra `transformers`, and downloads a model of 90 MB. The text comes with Python.
"""

import importlib
import inspect
import random
import sys

import transformers as hf

import forktune as ft
from forktune.integrations.transformers import train

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODULES = ["asyncio", "decimal", "logging", "tarfile", "unittest", "statistics"]


def sentences(module):
    members = list(vars(importlib.import_module(module)).values())
    members += [each for kind in members if inspect.isclass(kind) for each in vars(kind).values()]
    texts = (inspect.getdoc(each) for each in members if inspect.isfunction(each))
    found = {" ".join(part.split()) for text in texts if text for part in text.split(".\n")}
    return sorted(each for each in found if len(each.split()) > 4)[:90]


tokenizer = hf.AutoTokenizer.from_pretrained(MODEL)
rows = [
    {**tokenizer(text, truncation=True, max_length=20), "labels": label}
    for label, module in enumerate(MODULES)
    for text in sentences(module)
]
random.Random(0).shuffle(rows)
held_out, validation, training = rows[:100], rows[100:200], rows[200:]


def trainer_for(model, **settings):
    return hf.Trainer(
        model,
        hf.TrainingArguments(
            eval_strategy="epoch", per_device_train_batch_size=16, disable_tqdm=True, **settings
        ),
        train_dataset=training,
        eval_dataset=validation,
        processing_class=tokenizer,
        compute_metrics=lambda p: {"accuracy": (p.predictions.argmax(1) == p.label_ids).mean()},
    )


def objective(trial):
    hf.set_seed(trial.seed)
    trainer = trainer_for(
        hf.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(MODULES)),
        learning_rate=trial.suggest_float("lr", 1e-5, 1e-3, log=True, default=5e-5),
        weight_decay=trial.suggest_float("weight_decay", 1e-3, 1, log=True, default=0.01),
    )
    trainer.remove_callback(hf.PrinterCallback)
    train(trial, trainer)


hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()
study = ft.Study("modules", unit="epoch", horizon=4, scheduler=ft.Auto(), score="best")
study.run(objective, budget=int(sys.argv[1]) if sys.argv[1:] else 24)

best = hf.AutoModelForSequenceClassification.from_pretrained(study.fetch_checkpoint())
accuracy = trainer_for(best).predict(held_out).metrics["test_accuracy"]
print(f"Held-out accuracy {accuracy:.0%}, with {study.best.params} at epoch {study.best.step}")
