defaults: [shared/common@_here_, _self_]
name: apgd
steps: 100
loss: ce  # ce, mse, margin, dlr or an import path
targets: 0  # runs toward this many likeliest wrong classes; 9 with loss=dlr is APGD-T
restarts: 1

spec:
  title: APGD
  prose: Auto-PGD (APGD)
  plan: robench.attacks.apgd:plan
  revision: 1
  callable: APGD
  norms: [linf, l2, l1]
  cites:
    - key: croce2020reliable
      authors: Francesco Croce, Matthias Hein
      title: Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse Parameter-free Attacks
      venue: International Conference on Machine Learning
      year: 2020
