import torch


def loader():
    dataset = torch.utils.data.TensorDataset(torch.randn(48, 6), torch.randn(48, 1))
    return torch.utils.data.DataLoader(dataset, batch_size=4, shuffle=True)
