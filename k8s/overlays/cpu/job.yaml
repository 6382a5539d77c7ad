model: openai/whisper-tiny
device: cpu
workers: 2
eval:
  sample: 100
checkpoint:
  minutes: 10
