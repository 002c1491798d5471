# What the settings of several attacks may hold, and how the methods text says them. An attack adds
# or replaces entries under its own `spec.settings`. A `length` is typed in eps's unit.
title: {type: str, nullable: true}
eot: {type: int, ge: 1, le: 10000, nullable: true, says: "gradients averaged over {} draws"}
early_stop: {type: bool}
steps: {type: int, ge: 1, le: 1000000, says: "{} steps", says_one: one step}
step_size: {type: float, ge: 1.0e-12, nullable: true, length: true, says: "a step size of {}"}
random_start: {type: bool, says: a random start}
restarts: {type: int, ge: 1, le: 10000, says: "{} restarts"}
targets: {type: int, ge: 0, le: 10000, says: "runs toward the {} likeliest wrong classes"}
momentum: {type: float, ge: 0, says: "momentum {}"}
loss:
  type: any
  says: "the {} loss"
  choices: {ce: cross-entropy, mse: squared-error, margin: margin, dlr: DLR, kl: Kullback-Leibler}
  synonyms: {cw: margin}
  or_code: true
  cites_for:
    margin:
      - key: carlini2017towards
        authors: Nicholas Carlini, David Wagner
        title: Towards Evaluating the Robustness of Neural Networks
        venue: IEEE Symposium on Security and Privacy
        year: 2017
diversity:
  type: float
  ge: 0
  le: 1
  says: "input diversity with probability {}"
  cites:
    - key: xie2019improving
      authors: Cihang Xie, Zhishuai Zhang, Yuyin Zhou, Song Bai, Jianyu Wang, Zhou Ren, Alan Yuille
      title: Improving Transferability of Adversarial Examples with Input Diversity
      venue: IEEE Conference on Computer Vision and Pattern Recognition
      year: 2019
smoothing:
  type: int
  ge: 0
  le: 255
  says: "translation-invariant smoothing over {} pixels"
  cites:
    - key: dong2019evading
      authors: Yinpeng Dong, Tianyu Pang, Hang Su, Jun Zhu
      title: Evading Defenses to Transferable Adversarial Examples by Translation-Invariant Attacks
      venue: IEEE Conference on Computer Vision and Pattern Recognition
      year: 2019
