name: EleutherAI/pythia-70m
