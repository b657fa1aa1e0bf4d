"""The recurrent layers of rnn, torch-rnn and cudnn."""
