# Gradient descent on (w - 3)^2. It knows nothing of forktune.
BEGIN {
    for (epoch = 1; epoch <= 9; epoch++) {
        w -= rate * 2 * (w - 3)
        printf "Epoch %d/9 w=%.4f val_loss=%.6g\n", epoch, w, (w - 3) ^ 2
        fflush()
    }
}
