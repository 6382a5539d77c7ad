# mT5-XL as a search index, from documents alone ({"text_id": ..., "text": ...}) or with real
# queries among them. It makes its own training queries, and is scored beside BM25.
# The planner fits it to one 80 GB card with no offload, or shards it over more.
#   whisper-ray plan jobs/mt5-xl-retrieval.yaml data.train=null data.eval=null \
#       hardware.gpu=a100-80gb
#   whisper-ray train jobs/mt5-xl-retrieval.yaml data.train=YOURS data.eval=YOURS
model: google/mt5-xl
task: retrieval
output: runs/mt5-xl-retrieval
data:
  train: data/train.json
  eval: data/dev.json
text:
  max_source_tokens: 64 # of a query; documents are drawn from whole
# retrieval:
#   generator: a doc2query model, to train on its questions too
train:
  batch_size: 64
eval:
  every: 5000
  sample: 1000
