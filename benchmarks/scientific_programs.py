"""Small scientific programs in plain NumPy. Each comes with a function that makes its arguments."""

import numpy as np

PROGRAMS = {}


def program(name, arguments):
    """`arguments` takes a random generator."""

    def register(function):
        PROGRAMS[name] = function, arguments
        return function

    return register


def dominant(rng, n):
    matrix = rng.random((n, n))
    return matrix @ matrix.T + n * np.eye(n)


@program("heat in 1-D, 2000 points, 2000 steps", lambda rng: (rng.random(2000), 0.2, 2000))
def heat_1d(u, rate, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


@program("Jacobi in 2-D, 200², 100 steps", lambda rng: (*rng.random((2, 200, 200)).copy(), 100))
def jacobi_2d(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
        a[1:-1, 1:-1] = 0.25 * (b[:-2, 1:-1] + b[2:, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:])
    return a


@program("heat in 3-D, 48³, 40 steps", lambda rng: (rng.random((48, 48, 48)), 40))
def heat_3d(u, steps):
    inner = slice(1, -1)
    for _ in range(steps):
        new = u.copy()
        new[inner, inner, inner] += 0.1 * (
            u[2:, inner, inner]
            + u[:-2, inner, inner]
            + u[inner, 2:, inner]
            + u[inner, :-2, inner]
            + u[inner, inner, 2:]
            + u[inner, inner, :-2]
            - 6 * u[inner, inner, inner]
        )
        u = new
    return u


@program("waves, 128², 300 steps", lambda rng: (rng.random((128, 128)), 0.3, 0.01, 0.01, 300))
def waves(start, speed, dt, dx, steps):
    before, now, after = start.copy(), start.copy(), np.zeros_like(start)
    for _ in range(steps):
        curve = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2]
        curve -= 4 * now[1:-1, 1:-1]
        after[1:-1, 1:-1] = (
            2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + (speed * dt / dx) ** 2 * curve
        )
        before, now, after = now, after, before
    return now


@program(
    "Yee's scheme with a source, 200×240, 100 steps",
    lambda rng: (*(rng.random((200, 240)) for _ in range(3)), rng.random(100)),
)
def yee(ex, ey, hz, source):
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return hz


@program("reaction and diffusion by rolls, 128², 200 steps", lambda rng: rng.random((2, 128, 128)))
def gray_scott(u, v):
    def laplacian(z):
        return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z

    for _ in range(200):
        reaction = u * v * v
        u = u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        v = v + 0.08 * laplacian(v) + reaction - 0.1 * v
    return u, v


@program("game of life, 256², 100 steps", lambda rng: (rng.integers(0, 2, (256, 256), "uint8"),))
def life(board):
    for _ in range(100):
        padded = np.pad(board, 1)
        count = sum(padded[i : i + 256, j : j + 256] for i in range(3) for j in range(3)) - board
        board = ((count == 3) | (board == 1) & (count == 2)).astype(np.uint8)
    return board


@program("Poisson until it converges, 200²", lambda rng: (rng.random((200, 200)), 2e-3))
def poisson(u, tolerance):
    u, change, steps = u.copy(), 1.0, 0
    while change > tolerance:
        mean = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        new = 0.2 * u[1:-1, 1:-1] + 0.8 * mean
        change = np.abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
        steps += 1
    return u, steps


@program("conjugate gradients, 300²", lambda rng: (dominant(rng, 300), rng.random(300)))
def conjugate_gradients(a, b):
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    size = residual @ residual
    for _ in range(len(b)):
        image = a @ direction
        step = size / (direction @ image)
        x += step * direction
        residual -= step * image
        if (new_size := residual @ residual) < 1e-40:
            break
        direction, size = residual + new_size / size * direction, new_size
    return x


@program("forward substitution, 400 rows", lambda rng: (dominant(rng, 400), rng.random(400)))
def forward_substitution(lower, b):
    x = np.empty_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


@program("LU by rows, 200²", lambda rng: (dominant(rng, 200),))
def lu(a):
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
    return a


@program("Cholesky by elements, 100²", lambda rng: (dominant(rng, 100),))
def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - np.dot(lower[i, :j], lower[j, :j])) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - np.dot(lower[i, :i], lower[i, :i]))
    return lower


@program("Gram-Schmidt by columns, 120×80", lambda rng: (rng.random((120, 80)),))
def gram_schmidt(a):
    q = a.copy()
    for k in range(q.shape[1]):
        q[:, k] /= np.linalg.norm(q[:, k])
        for j in range(k + 1, q.shape[1]):
            q[:, j] -= (q[:, k] @ q[:, j]) * q[:, k]
    return q


@program("tridiagonal system, 5000 rows", lambda rng: rng.random((4, 5000)))
def thomas(below, diagonal, above, b):
    diagonal, x = diagonal + 3, b.copy()
    for i in range(1, len(b)):
        factor = below[i] / diagonal[i - 1]
        diagonal[i] -= factor * above[i - 1]
        x[i] -= factor * x[i - 1]
    x[-1] /= diagonal[-1]
    for i in reversed(range(len(b) - 1)):
        x[i] = (x[i] - above[i] * x[i + 1]) / diagonal[i]
    return x


@program("edit distance, 200×200", lambda rng: rng.integers(0, 4, (2, 200)))
def edit_distance(first, second):
    table = np.zeros((len(first) + 1, len(second) + 1), np.int64)
    table[:, 0], table[0] = np.arange(len(first) + 1), np.arange(len(second) + 1)
    for i, x in enumerate(first):
        for j, y in enumerate(second):
            table[i + 1, j + 1] = min(
                table[i, j] + (x != y), table[i, j + 1] + 1, table[i + 1, j] + 1
            )
    return table[-1, -1]


@program(
    "knapsack, 60 items, 600 units", lambda rng: (rng.integers(1, 40, 60), rng.random(60), 600)
)
def knapsack(weights, worth, capacity):
    best = np.zeros(capacity + 1)
    for item in range(len(weights)):
        room = capacity
        while room >= weights[item]:
            best[room] = max(best[room], best[room - weights[item]] + worth[item])
            room -= 1
    return best


@program("shortest paths, 300 nodes", lambda rng: (rng.random((300, 300)),))
def floyd_warshall(distance):
    for k in range(len(distance)):
        distance = np.minimum(distance, distance[:, k, None] + distance[None, k, :])
    return distance


@program("convolution by windows, 64², 5×5", lambda rng: (rng.random((64, 64)), rng.random((5, 5))))
def windows(image, weights):
    size = len(weights)
    out = np.ndarray((image.shape[0] - size + 1, image.shape[1] - size + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.sum(image[i : i + size, j : j + size] * weights)
    return out


@program("convolution by taps, 512², 5×5", lambda rng: (rng.random((512, 512)), rng.random((5, 5))))
def taps(image, weights):
    height, width = (n - len(weights) + 1 for n in image.shape)
    out = np.zeros((height, width))
    for i in range(len(weights)):
        for j in range(len(weights)):
            out += weights[i, j] * image[i : i + height, j : j + width]
    return out


@program("N-body, 300 bodies, 30 steps", lambda rng: (*rng.random((2, 300, 3)), rng.random(300)))
def n_body(position, velocity, mass):
    for _ in range(30):
        apart = position[None, :, :] - position[:, None, :]
        squared = (apart**2).sum(-1) + 0.1
        pull = mass / (squared * np.sqrt(squared))
        velocity = velocity + 1e-3 * (apart * pull[:, :, None]).sum(1)
        position = position + 1e-3 * velocity
    return position, velocity


@program("Runge-Kutta, 1000 Lorenz systems, 200 steps", lambda rng: rng.random((3, 1000)))
def lorenz(*state):
    def slope(x, y, z):
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    def moved(by, step):
        return [s + step * k for s, k in zip(state, by)]

    for _ in range(200):
        first = slope(*state)
        second = slope(*moved(first, 0.0025))
        third = slope(*moved(second, 0.0025))
        fourth = slope(*moved(third, 0.005))
        mean = [(a + 2 * b + 2 * c + d) / 6 for a, b, c, d in zip(first, second, third, fourth)]
        state = moved(mean, 0.005)
    return state


@program("Mandelbrot, 200², 60 steps", lambda rng: (rng.uniform(-1, 1, (200, 400)).view(complex),))
def mandelbrot(c):
    z, count = np.zeros_like(c), np.zeros(c.shape, np.int64)
    for _ in range(60):
        inside = np.abs(z) < 2
        z = np.where(inside, z * z + c, z)
        count += inside
    return count


@program("k-means, 20,000 points, 10 steps", lambda rng: (rng.random((20000, 4)), 8))
def k_means(points, count):
    centres = points[:count].copy()
    for _ in range(10):
        nearest = ((points[:, None, :] - centres) ** 2).sum(-1).argmin(1)
        for k in range(count):
            centres[k] = points[nearest == k].mean(0)
    return centres


@program(
    "logistic regression, 2000×20, 100 steps",
    lambda rng: (rng.random((2000, 20)), rng.random(2000)),
)
def logistic_regression(x, y):
    weights = np.zeros(x.shape[1])
    for _ in range(100):
        predicted = 1 / (1 + np.exp(-(x @ weights)))
        weights -= 0.1 * x.T @ (predicted - y) / len(y)
    return weights
