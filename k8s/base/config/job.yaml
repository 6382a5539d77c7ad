# What to train. train.yaml and sweep.yaml say on what, and where the results go.
model: openai/whisper-small
train:
  batch_size: 32
eval:
  sample: 200
checkpoint:
  minutes: 10
