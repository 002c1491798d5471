defaults:
  - _self_
  - dataset: sample
  - attack: bim
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model: [fashion_standard, fashion_robust]  # names or paths of cards; timm/, torchvision/ or hf/NAME
norm: linf  # or l2, l1, l0
eps: [1, 2, 4, 8, 16]  # Linf: grey levels out of 255. L2, L1 and fractions: the [0,1] scale
eps_scale: null  # what bare numbers are out of; 1 for MNIST's 0.3
target: none  # random, least_likely, runner_up, dataset, or a class name or number
device: auto  # cpu, cuda or cuda:N
precision: auto  # of the search: fp32, fp16 or bf16. Verdicts are always float32's
batch_size: null  # null: from the device's memory
seed: 0
out: null  # null: a folder under results/ named after these settings
preflight: true  # stop if clean accuracy points to a loading mistake
transfer: false  # score each model's adversarial images on all the models
export: null  # png or npz: save the adversarial images
escalate: true  # run auto as well on a model that fails a masking check
gallery: true  # false keeps your images out of the report
x: null  # a numeric tag or attack setting for the report's x-axis, such as epoch or steps
image: null  # a photo's path, or an image's id; null is a bundled photo, or the data's first
label: null  # a photo's class; null is the model's prediction
run: null  # the output folder of an evaluation
adversarial: null  # a folder or array file of images made elsewhere
corruption: null  # names, such as fog,snow; null is the usual 15
severity: null  # some of 1 to 5; null is all

hydra:
  output_subdir: null
  job:
    name: robench
    chdir: false
