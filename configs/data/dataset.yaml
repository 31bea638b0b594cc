_target_: cpal.data.from_dataset
train:
  _target_: ???  # a torch Dataset, or a LightningDataModule; add its arguments with +data.train.KEY=VALUE
test: null       # the same for its test split
size: ${oc.select:features.size,32}  # size and grey apply to Pillow images; tensors stay as they are
grey: false
name: dataset
input_key: null  # where an item has its input and its label, if cpal cannot tell
label_key: null
