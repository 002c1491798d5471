# How torchattacks' classes map onto robench's attacks. An attack with no counterpart needs no entry.

# Other libraries' names for settings.
names:
  alpha: step_size
  decay: momentum
  diversity_prob: diversity
  eot_iter: eot
  epsilon: eps
  len_kernel: smoothing
  n_iter: steps
  n_queries: steps
  n_restarts: restarts
  n_target_classes: targets
  resc_schedule: rescale

# attacks: the first that can honour the arguments is run.
# takes: the arguments in order, with their defaults. One that has no setting here must keep its
#   default, or have the value under `also`.
# sets: settings that make the attack this class.
# their_sets: the same, only where it has torchattacks' defaults.
# own_defaults: at the top level, `robench.NAME` keeps the defaults of the attack's own file.
# keeps_breaks: the class returns a break whenever it has met one, and not just its last iterate.
classes:
  FGSM: {attacks: [fgsm], own_defaults: true, takes: {eps: 8/255}}
  BIM: {attacks: [bim], own_defaults: true, takes: {eps: 8/255, alpha: 2/255, steps: 10}}
  PGD:
    attacks: [pgd]
    own_defaults: true
    takes: {eps: 8/255, alpha: 2/255, steps: 10, random_start: true}
  PGDL2:
    attacks: [pgd]
    takes: {eps: 1.0, alpha: 0.2, steps: 10, random_start: true, eps_for_division: 1.0e-10}
    sets: {norm: l2}
  FFGSM: {attacks: [pgd], takes: {eps: 8/255, alpha: 10/255}, sets: {steps: 1}}
  EOTPGD:
    attacks: [pgd]
    takes: {eps: 8/255, alpha: 2/255, steps: 10, eot_iter: 2, random_start: true}
  TPGD: {attacks: [tpgd], takes: {eps: 8/255, alpha: 2/255, steps: 10}}
  MIFGSM:
    attacks: [mifgsm]
    own_defaults: true
    takes: {eps: 8/255, alpha: 2/255, steps: 10, decay: 1.0}
  UPGD:
    attacks: [mifgsm]
    takes: {eps: 8/255, alpha: 2/255, steps: 10, random_start: false, loss: ce, decay: 1.0, eot_iter: 1}
  DIFGSM:
    attacks: [mifgsm, pgd]
    takes:
      {eps: 8/255, alpha: 2/255, steps: 10, decay: 0.0, resize_rate: 0.9, diversity_prob: 0.5,
       random_start: false}
  TIFGSM:
    attacks: [mifgsm, pgd]
    takes:
      {eps: 8/255, alpha: 2/255, steps: 10, decay: 0.0, kernel_name: gaussian, len_kernel: 15,
       nsig: 3, resize_rate: 0.9, diversity_prob: 0.5, random_start: false}
  APGD:
    attacks: [apgd]
    own_defaults: true
    keeps_breaks: true
    takes:
      {norm: Linf, eps: 8/255, steps: 10, n_restarts: 1, seed: 0, loss: ce, eot_iter: 1, rho: 0.75,
       verbose: false}
  APGDT:
    attacks: [apgd]
    takes:
      {norm: Linf, eps: 8/255, steps: 10, n_restarts: 1, seed: 0, eot_iter: 1, rho: 0.75,
       verbose: false, n_classes: 10}
    sets: {loss: dlr}
  FAB:
    attacks: [fab]
    own_defaults: true
    takes:
      {norm: Linf, eps: 8/255, steps: 10, n_restarts: 1, alpha_max: 0.1, eta: 1.05, beta: 0.9,
       verbose: false, seed: 0, multi_targeted: false, n_classes: 10}
    also: {multi_targeted: true}
  Square:
    attacks: [square]
    own_defaults: true
    keeps_breaks: true
    takes:
      {norm: Linf, eps: 8/255, n_queries: 5000, n_restarts: 1, p_init: 0.8, loss: margin,
       resc_schedule: true, seed: 0, verbose: false}
  AutoAttack:
    attacks: [autoattack]
    own_defaults: true
    takes: {norm: Linf, eps: 8/255, version: standard, n_classes: 10, seed: null, verbose: false}
  CW:
    attacks: [cw]
    own_defaults: true
    takes: {c: 1, kappa: 0, steps: 50, lr: 0.01}
    their_sets: {searches: 1}
  DeepFool: {attacks: [deepfool], takes: {steps: 50, overshoot: 0.02}, sets: {norm: l2}}
  FMN: {attacks: [fmn], own_defaults: true, takes: {eps: 8/255}}  # not theirs; it keeps its ball
