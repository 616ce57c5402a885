# The published recipe, with LoRA and the short labels that suit a CPU.
recipe: reference
batch_size: 8
learning_rate: 1.0e-3
expected: 1
rl:
  vectors: 4
  group: 8
  learning_rate: 1.0e-4
  beta: 0.01
  temperature: 1.0
