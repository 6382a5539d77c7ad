from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.events import Began, Scored, Spent, Stepped
from whisper_ray.runs.progress import Progress


def test_the_eta_counts_the_pauses_that_will_come_again(monkeypatch):
    shown = []
    monkeypatch.setattr(Terminal, "_show", lambda _, done, status: shown.append(status))
    progress = Progress(Terminal())

    def update(step):
        return Stepped(step, 1.0, 1e-3, 8, 80, 1, seconds=2, data_wait=0, loss_scale=None)

    def evaluation(step, occasion, seconds):
        return Scored(step, occasion, True, {}, [], [], seconds)

    for event in [
        *(evaluation(0, "baseline", 500), Began("Training", 10), update(1), update(2)),
        *(Spent("checkpoint", 1), evaluation(2, "interim", 5), update(3)),
    ]:
        progress(event)
    assert [status.partition("ETA ")[2] for status in shown] == ["18 s", "16 s", "35 s"]
