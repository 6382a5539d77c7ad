# A release's train.tsv uses each sentence once, which leaves out most of a small language's clips.
# This trains on all that people have voted for, less whatever it shares with the test set.
#   whisper-ray check jobs/common-voice-custom-splits.yaml \
#       'data.train=[fa/validated.tsv, fa/other.tsv]' data.eval=fa/test.tsv
model: openai/whisper-small
output: runs/common-voice-custom
data:
  train: [data/cv-corpus/validated.tsv, data/cv-corpus/other.tsv]
  eval: data/cv-corpus/test.tsv
  min_votes: 1
  drop_overlap: [audio, text, speaker]
augment:
  speed: 0.1
  time_masks: 0.05
train:
  batch_size: 32
  epochs: 3
eval:
  every: 1000
  sample: 500
  keep_best: false # or the test set would pick the weights that it then scores
