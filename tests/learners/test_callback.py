import os
import subprocess
import sys

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging

import cpal
from cpal.errors import InputError
from tests.learners import stranger

pytestmark = pytest.mark.filterwarnings("ignore")


def expected_scores(module):
    [batch] = torch.utils.data.DataLoader(stranger.loader(51, 1).dataset, batch_size=51)
    p = module.net.eval()(2 * batch["x"]).softmax(1).detach().double()
    true = torch.nn.functional.one_hot(batch["y"]).bool()
    return (p.masked_fill(true, 0).amax(1) - p[true]) / 2


def stored_scores(path):
    module = stranger.Stranger.load_from_checkpoint(path)
    scores = stranger.callback(with_loader=False).load_checkpoint(path).calibration(module).scores
    torch.testing.assert_close(scores, expected_scores(module), atol=1e-6, rtol=0)
    return scores


@pytest.mark.parametrize("options", [{}, {"every_n_train_steps": 4}], ids=["epochs", "steps"])
def test_each_checkpoint_has_its_own_weights_scores(tmp_path, options):
    stranger.train([stranger.callback(), *stranger.checkpoints(tmp_path, **options)])
    assert not torch.allclose(stored_scores(tmp_path / "best.ckpt"), stored_scores(tmp_path / "final.ckpt"))


def test_averaged_weights_get_their_own_scores(tmp_path):
    stranger.train([stranger.callback(), EMAWeightAveraging(decay=0.9), *stranger.checkpoints(tmp_path)])
    assert len(stored_scores(tmp_path / "best.ckpt")) == 51


def test_two_processes_score_every_item_once(tmp_path):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    subprocess.run(
        [sys.executable, stranger.__file__, tmp_path], env=environment, check=True, timeout=200, cwd=tmp_path
    )
    assert len(stored_scores(tmp_path / "best.ckpt")) == len(stored_scores(tmp_path / "final.ckpt")) == 51


def test_training_is_undisturbed(tmp_path):
    watched, plain = stranger.train([stranger.callback(), *stranger.checkpoints(tmp_path)]), stranger.train([])
    torch.testing.assert_close(watched.state_dict(), plain.state_dict(), atol=0, rtol=0)
    assert watched.net.training


def test_scores_follow_the_weights_or_are_refused(tmp_path):
    conformal = stranger.callback()
    module = stranger.train([conformal, *stranger.checkpoints(tmp_path)])
    with pytest.raises(InputError, match="No stored scores belong"):
        stranger.callback(with_loader=False).load_checkpoint(tmp_path / "best.ckpt").calibration(module)
    module.load_state_dict(torch.load(tmp_path / "best.ckpt")["state_dict"])
    torch.testing.assert_close(conformal.calibration(module).scores, stored_scores(tmp_path / "best.ckpt"))
    sets = conformal.prediction_sets(module, next(iter(stranger.loader(16, 2))))
    assert sets.shape == (16, 3) and sets.any(1).all()


def test_a_weights_only_checkpoint_says_so(tmp_path):
    stranger.train([stranger.callback(), *stranger.checkpoints(tmp_path, save_weights_only=True)])
    with pytest.raises(InputError, match="save_weights_only"):
        stranger.callback().load_checkpoint(tmp_path / "best.ckpt")


def test_pairs_and_one_logit_need_no_functions():
    class Binary(lightning.LightningModule):
        def forward(self, x):
            return x[:, 0]

    logits = torch.tensor([[2.0], [-1.0]])
    scores = cpal.ConformalCallback([(logits, torch.tensor([1, 1]))]).calibration(Binary()).scores
    torch.testing.assert_close(scores, 0.5 - logits[:, 0].double().sigmoid())
