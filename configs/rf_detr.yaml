base: finetune.yaml
