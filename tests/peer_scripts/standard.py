"""AutoAttack's standard evaluation, and a custom one."""

from pyautoattack import AutoAttack


def main(model, x_test, y_test):
    adversary = AutoAttack(model, norm="Linf", eps=0.005, version="standard", device="cpu", seed=0)
    adversary.square.n_queries = 50
    adversary.apgd.n_iter = adversary.apgd_targeted.n_iter = adversary.fab.n_iter = 20
    found = [adversary.run_standard_evaluation(x_test, y_test, batch_size=16)]
    adversary = AutoAttack(model, norm="L2", eps=0.04, version="custom", attacks=["apgd-ce"])
    adversary.attacks_to_run = ["apgd-ce", "apgd-t"]
    adversary.apgd.n_restarts, adversary.apgd_targeted.n_target_classes = 1, 4
    adversary.apgd.n_iter = adversary.apgd_targeted.n_iter = 20
    return [*found, adversary.run_standard_evaluation(x_test, y_test, batch_size=40)]
