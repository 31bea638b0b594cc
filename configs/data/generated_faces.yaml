_target_: cpal.data.generated_faces
size: 50
seed: 0
