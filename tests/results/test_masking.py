"""Secrets stay out of whatever is passed around, and what only looks like one is left alone."""

import base64
import gzip
import json
import re
from pathlib import Path

import pytest

import forktune as ft

from support import command, run

SECRET = "madeUp7Secret9"
LEAKS = [
    "could not connect to postgresql://me:{}@db.test/data",
    "redis://:a@b/{}@cache.test:6379/0",
    "postgresql://me:two {}@db.test/data",
    "fatal: https://{0}{0}@git.test/repo.git",
    "me:{}@tcp(db.test:3306)/data",
    "host=db.test password={} user=me",
    "Server=db;Uid=me;Pwd={};",
    "403 for url: https://data.test/v1?rows=3&api_key={}&page=2",
    "https://b.test/x?X-Amz-Credential={0}%2Fs3&X-Amz-Signature={0}",
    "https://a.blob.test/c?sv=2024&sig={}%3D",
    "https://a.test/login?next=%2Fdata%3Ftoken%3D{}",
    "Invalid header value b'Bearer {}\\n'",
    "{{'Authorization': 'Token {}', 'Accept': 'text'}}",
    "Authorization: Digest {}",
    "Cookie: theme=dark; session={}",
    '{{"client_secret": "two {}"}}',
    '"{{\\"accessToken\\": \\"{}\\"}}"',
    "X-Api-Key: {}",
    "Command '['python', 'train.py', '--hf-token', '{}']' returned 1",
    "AWS_SECRET_ACCESS_KEY={0} WANDB_KEY={0} python train.py --password {0}",
    "curl -u me:{} data.test",
    'os.environ["HF_TOKEN"] = "{}"',
    "login(key='{}')",
    "Invalid API key {}.",
    "The token '{}' has expired",
    "Incorrect key provided: sk-proj-{0}{0}",
    "hf_{0}{0} was revoked",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{}",
    "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    "https://hooks.slack.com/services/T0/B0/{}",
]
INNOCENT = [
    "KeyError: 'validation_loss'",
    "max_tokens=4096 token_dropout=0.125 tokenizer=sentencepiece cost_per_token=1e-06",
    "eos_token='<|endoftext|>' pad_token=padding use_auth_token=True",
    "sort_key=validation_loss metric_key=top5_accuracy key_dim=64 forward_pass=chunked",
    "The token expired, and the password is missing",
    "http://localhost:5000/models/bert@champion",
    "abfs://container@account.test/x ssh://git@git.test/repo postgresql://me@db.test:5432/x",
    "hf_hub_download_with_retries failed in sk-learn",
    "s3://bucket/run-3f9a8b7c1d2e/step=1000.ckpt",
]


def exported_reasons(texts):
    study = ft.Study("s")
    for text in texts:
        study.tell(study.ask(), error=text)
    return [
        trial["reason"] for trial in json.loads(command("show", "forktune.db", "--json").stdout)
    ]


def test_a_secret_is_masked_wherever_text_holds_it():
    reasons = exported_reasons(text.format(SECRET) for text in LEAKS)
    assert [reason for reason in reasons if SECRET in reason or "***" not in reason] == []
    assert reasons[0] == "could not connect to postgresql://me:***@db.test/data"
    assert reasons[7] == "403 for url: https://data.test/v1?rows=3&api_key=***&page=2"


def test_what_only_looks_like_a_secret_is_left_alone():
    assert exported_reasons(INNOCENT) == INNOCENT


def test_a_secret_of_the_environment_is_masked_where_it_stands_bare(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    assert exported_reasons([f"postgres refused {SECRET}"]) == ["postgres refused ***"]


def secretive_study():
    """Each place has a secret of its own, early in its text, since labels are cut short."""

    def objective(trial):
        x = trial.suggest_float("x", 0.1, 1)
        trial.suggest_categorical("data", [f"a://b:hush{n}Choice@c" for n in range(2)])
        token = trial.suggest_categorical("hub_token", ["hush1Named", "hush2Named"])
        trial.set_attr("launch", {"argv": ["--password", "hushFlag"], "secret": "hushNested"})
        if trial.number == 1:
            raise OSError(f"{token} is wrong for ftp://me:hushRaised@files.test")
        for step in trial.steps():
            trial.record_checkpoint(f"https://b.test/{trial.number}/{step}?sig=hushSigned")
            trial.report(x / step, step)

    study = ft.Study("s", horizon=4, scheduler=ft.Pbt(2, sync=True))
    run(study, objective, trials=12)
    study.discard(2, "It read postgresql://me:hushDiscard@db.test")
    return study


def page_text(path):
    text = Path(path).read_text()
    [data] = re.findall(r'<script id="data"[^>]*>([^<]*)', text)
    return text.partition("<script")[0] + gzip.decompress(base64.b64decode(data)).decode()


@pytest.mark.slow
def test_nothing_that_is_passed_around_holds_a_secret_and_python_keeps_them():
    from forktune import plots
    from forktune.integrations.optuna import export_study

    study = secretive_study()
    ft.Study("other").add_trial({"api_key": "hushAdded"}, 1.0)
    for name in ("out.csv", "out.json", "out.html"):
        command("export", "forktune.db", name, "--study", "s")
    command("export", "forktune.db", "both.html", "--study", "s", "--study", "other")
    child = next(trial.number for trial in study.trials if trial.parent is not None)
    figures = (plots.slices, plots.parallel_coordinates, plots.learning_curves, plots.family_tree)
    outputs = {
        **{name: Path(name).read_text() for name in ("out.csv", "out.json")},
        **{name: page_text(name) for name in ("out.html", "both.html")},
        **{
            name: command(name, "forktune.db", "--study", "s").stdout
            for name in ("show", "lineage")
        },
        **{f"explain {number}": study.explain(number) for number in (1, 2, child)},
        **{figure.__name__: figure(study).to_json() for figure in figures},
        "frame": study.to_dataframe().to_csv(),
        "notebook": study._repr_html_(),
        "optuna": repr(export_study(study).trials),
    }
    assert {
        name: re.findall(r"hush\w*", text) for name, text in outputs.items() if "hush" in text
    } == {}
    assert [name for name, text in outputs.items() if "***" not in text] == []
    assert study.best.params["hub_token"].startswith("hush")
    assert study.best.checkpoint.endswith("?sig=hushSigned")
    assert "hush" in command("best", "forktune.db", "--study", "s", "--format", "flags").stdout
