"""Population-based training of a PyTorch model. Needs torch and scikit-learn."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import forktune as ft

images, labels = load_digits(return_X_y=True)
images, labels = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
TRAIN = 1200


def build():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def train(trial: ft.Trial) -> None:
    lr = trial.suggest_float("lr", 1e-4, 1e-1, log=True)
    weight_decay = trial.suggest_float("weight_decay", 1e-4, 1.0, log=True)

    torch.manual_seed(trial.seed)
    model = build()
    optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=weight_decay)
    # A child gets its donor's weights, shrunk if the scheduler says so, and keeps its own rate.
    trial.attach(model=model, optimizer=optimizer)

    for epoch in trial.steps():
        for batch in torch.randperm(TRAIN).split(100):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            loss = nn.functional.cross_entropy(model(images[TRAIN:]), labels[TRAIN:])
        trial.report(loss, epoch)


if __name__ == "__main__":
    # Leave out `restart` for children that carry on from the donor's weights as they are.
    scheduler = ft.Pbt(interval=4, sync=True, restart=ft.ShrinkPerturb())
    study = ft.Study("pytorch", unit="epoch", horizon=16, scheduler=scheduler)
    study.run(train, trials=10, workers=2)

    winner = build()
    winner.load_state_dict(study.load_state()["model"])
    accuracy = (winner(images[TRAIN:]).argmax(dim=1) == labels[TRAIN:]).float().mean()
    print(f"Validation accuracy {accuracy:.1%}, by the schedule {study.schedule()}")
