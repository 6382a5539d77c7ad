# A full fine-tune of whisper-large on one 16 GB T4. AdamW's state goes to the host, which needs
# 64 GiB, or 36 if saves may pause training. With less, see whisper-large-t4-lora.yaml.
#   whisper-ray plan jobs/whisper-large-t4-offload.yaml data.train=null data.eval=null \
#       hardware.gpu=t4 hardware.host_gib=64
#   whisper-ray train jobs/whisper-large-t4-offload.yaml data.train=YOURS data.eval=YOURS
model: openai/whisper-large-v2
output: runs/whisper-large
data:
  train: data/cv-corpus/train.tsv
  eval: data/cv-corpus/dev.tsv
train:
  batch_size: 16
  epochs: 2
zero:
  offload: optimizer
eval:
  every: 500
  sample: 200
