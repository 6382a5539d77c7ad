model: openai/whisper-large-v3
device: cuda
workers: 4
train:
  batch_size: 64
eval:
  sample: 200
checkpoint:
  minutes: 10
