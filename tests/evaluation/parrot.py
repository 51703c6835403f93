"""A model that always gives one response."""

import torch

from tests.tiny import tiny_model


def save_parrot(folder, tokenizer, tokens):
    """It says the `tokens` and then its EOS. They must differ, since each follows from the last alone."""
    ids = [*tokenizer.convert_tokens_to_ids(tokens), tokenizer.eos_token_id]
    model = tiny_model(vocab_size=len(tokenizer), eos_token_id=ids[-1], tie_word_embeddings=False)
    places = torch.zeros(len(tokenizer), dtype=torch.long)
    places[ids[:-1]] = torch.arange(1, len(ids))
    with torch.no_grad():
        for weights in (*model.model.layers.parameters(), model.lm_head.weight):
            weights.zero_()
        model.model.embed_tokens.weight.copy_(torch.eye(model.config.hidden_size)[places])
        model.lm_head.weight[ids, range(len(ids))] = 100
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return folder
