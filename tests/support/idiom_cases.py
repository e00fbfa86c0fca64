"""Cases for the idioms of the translation, by topic. `idiom_trials` says how they are written."""


def _lines(text, name="", choices=""):
    """A case for each line. A line with this name in it gives a case for each of the choices."""
    return [
        line.replace(name, choice)
        for line in text.strip().splitlines()
        for choice in (choices.split() if name and name in line else [name])
    ]


CASES = {}

CASES["numbers"] = _lines(
    """
k OP n, x OP y, y OP n, i8 OP i8, u8 OP n, f32 OP x, f32 OP i64, yes OP f64
k ** n, n ** k, x ** y, f32 ** 2, f64 ** n, i8 ** n, abs(i8 - np.int8(28)), -u8, ~b, -minus0
k >> 1, k << n, n & k, yes | no, b ^ yes, u8 >> n, ~k
int(y), float(f32), np.int8(n), np.float32(x), np.uint8(i8), np.bool_(x), bool(nan), int(b)
i64 // zero, i64 % zero, f64 // zero, f32 % zero, f64 / minus0
n // zero  # ZeroDivisionError
x % zero  # ZeroDivisionError
round(y), round(x + 0.2), round(x * 8.9166, 2), round(f32, 1), round(k * 25, -1), round(inf, 1)
divmod(k, n), pow(n, 2), pow(n, 5, 7), k.bit_length(), k.bit_count(), y.is_integer()
min(x, n), max(nan, x), max(items), min(words, key=len), max(items[:zero], default=None)
max(items[:zero])  # ValueError
sum(floats), sum(items, 0.5), sum(f32s), sum(rows, []), any(ints), all(z > 1 for z in members)
operator.neg(n), operator.not_(n), operator.and_(n, k), operator.or_(n, k), operator.xor(n, k)
""",
    name="OP",
    choices="+ * / // % <",
)

CASES["math"] = _lines(
    """
math.sin(x), math.cos(n), math.tan(f32), math.asin(x), math.acos(x), math.atan(y), math.atan2(y, n)
math.sinh(x), math.cosh(x), math.tanh(y), math.asinh(x), math.acosh(n), math.atanh(x), math.erf(x)
math.exp(y), math.expm1(x), math.exp2(x), math.log(x), math.log(n, 2), math.log2(n), math.erfc(x)
math.log10(x), math.log1p(x), math.pow(n, x), math.fmod(k, n), math.sqrt(x), math.cbrt(y)
math.gamma(x), math.lgamma(n), math.modf(y), math.remainder(y, n), math.isqrt(n), math.perm(n, 2)
math.floor(y), math.ceil(f32), math.trunc(y), math.fabs(k), math.copysign(n, minus0)
math.isnan(nan), math.isinf(inf), math.isfinite(n), math.radians(x), math.degrees(y)
math.isclose(x, 0.1 + 0.2), math.hypot(x, y), math.dist(v, w), math.prod(items), math.fsum(floats)
math.factorial(n), math.comb(9, n), math.gcd(k * 6, n, 9), math.lcm(k, n)
math.sqrt(y)  # ValueError
statistics.mean(floats), statistics.mean(rows[0]), statistics.fmean(items), statistics.median(w)
statistics.variance(items), statistics.pvariance(floats)
statistics.stdev(items), statistics.pstdev(floats)
"""
)

CASES["iterators"] = _lines(
    """
list(enumerate(words, n)), list(zip(items, v, words)), list(map(pow, items, ints))
list(zip(items, words, strict=True))  # ValueError
list(zip(queue, itertools.count(n))), list(zip(table, (rng.random() for _ in items), items))
pairs.append((n, k)); xs, ys = zip(*pairs); xs, ys, list(zip(*rows[::-1]))
max(range(5), key=items.__getitem__), min(range(5), key=v.__getitem__)
list(filter(None, ints)), list(reversed(queue)), next(iter(prices)), next(iter(items[:zero]), 5)
sorted(pairs, key=operator.itemgetter(0), reverse=True), sorted(members)
max(jobs, key=operator.attrgetter("due", "size")), operator.getitem(items, n)
functools.reduce(operator.mul, items), functools.partial(max, n)(k), double(n)
list(itertools.chain(items, queue)), list(itertools.chain.from_iterable(rows))
list(itertools.islice(itertools.count(n), 1, 9, n)), list(itertools.repeat(x, n))
list(itertools.islice(itertools.cycle(items), 7)), list(itertools.accumulate(items, initial=n))
list(itertools.starmap(max, pairs)), list(itertools.compress(items, bs))
list(itertools.takewhile(bool, ints)), list(itertools.dropwhile(bool, ints))
list(itertools.zip_longest(items, queue)), list(itertools.pairwise(items))
[(key, len(list(group))) for key, group in itertools.groupby(bs)]
list(itertools.product(range(n), repeat=2)), list(itertools.combinations(items, 2))
list(itertools.permutations(rows[0])), list(itertools.combinations_with_replacement(queue, 2))
"""
)

CASES["sequences"] = _lines(
    """
items[-n], items[k:n], items[::-n], tuple(items)[n:], range(9)[n::2], items + rows[1], n * items
items[n + n]  # IndexError
items[1:n] = [7] * n; items[::n] = queue[0], 0; del items[::n]; del items[-1]; items
items.insert(k, 0); items.extend(items); items += (n,); items *= 2; items.remove(1); items.pop(n)
items.reverse(); other = items.copy(); items.clear(); other.index(1, 2), other.count(1)
del queue[1:]; queue  # TypeError
items.index(k)  # ValueError
items == rows[0], rows[0] < rows[1], pairs[0] <= pairs[2], items > items, pairs[0] >= (n, 0)
n in items, (2, zero) in pairs, i64 in range(9), n in grid, "up" in words, jobs[2] in jobs
floats.sort(reverse=True); jobs.sort(key=lambda job: job.due); jobs.remove(jobs[1])
queue.append(n); queue.appendleft(k); queue.rotate(k); queue.extendleft(items); queue.popleft()
other = deque(items, n); other.pop(); other.insert(1, k); other[0] = x; other, other.maxlen
heapq.heapify(items); heapq.heappush(items, n); heapq.heappop(items), heapq.heappushpop(items, 4)
heapq.nsmallest(n, items), heapq.nlargest(2, pairs, key=lambda pair: pair[0])
bisect.insort(rows[0], 2.0); bisect.insort_left(rows[1], 5.0); bisect.bisect(rows[0], n)
words[n - 2].upper(), words[zero].startswith("u"), len(words[zero]), "ow" in words[n - 2]
"""
)

CASES["tables"] = _lines(
    """
table[n], table.get(k), table.setdefault(k, x), table.pop(1), table.popitem(), 8.0 in table
table[k]  # KeyError
{1.7: n}.get(f32), {float(f32): n}.get(f32)
prices.update({"ham": n}, tea=x); del prices["jam"]; prices |= {"egg": y}; prices | {"oil": n}
dict(pairs), dict.fromkeys(items, x), table.copy() == table, {z: z * z for z in range(20)}[n]
view = table.keys(); table[k] = 0; len(view), list(view), k in view, sorted(view & members)
table.keys() == members, table.keys() - members, table.keys() | members, (n, 1) in table.items()
max(prices, key=prices.get), sum(prices.values()), list(reversed(prices.items()))
found = defaultdict(list); found[n].append(x); found, defaultdict(int, table)[k]
found = OrderedDict(table); found.move_to_end(n); found.popitem(last=False), found
found = Counter(items); found.subtract([4]); del found[k]; found.most_common(2), found.total()
list(Counter(table).elements()), Counter(queue) == Counter(rows[0])
members.add(k), members.discard(n), members.update(items), members.remove(9), frozenset(items)
members & set(ints), members | {x}, members - {n}, members ^ {n, k}, members == {n}
members |= {k}; members -= {n}; members &= {k, 1}; members.difference_update([0]), members
members.intersection_update(items), members.isdisjoint(pairs), members <= {n}, members >= {n}
members < members, members > {n}, members.add(k), sum(z * z for z in members)
"""
)

CASES["copies"] = _lines(
    """
other = copy.copy(rows); other[0].append(n); other, copy.copy(x), copy.copy(v)
new = copy.deepcopy({"a": rows, "b": (v, n)}); new["a"][0].append(n); new["b"][0][0] = 0; new
other = copy.copy(jobs[0]); other.due = k; other
other = copy.deepcopy(jobs); other[1].size = x; other, copy.deepcopy(point), copy.deepcopy(members)
jobs[0].notes = [n]; other = copy.deepcopy([*jobs, None]); other[0].notes.append(k); other
dataclasses.replace(jobs[1], due=k), dataclasses.astuple(jobs[0]), dataclasses.asdict(jobs[2])
point._replace(y=n)
"""
)

CASES["making arrays"] = _lines(
    """
np.zeros((n, 2), int), np.ones(n), np.full(n, x), np.zeros_like(grid), np.ones_like(v, bool)
np.full_like(ints, y), np.array(rows, ndmin=3), np.array([x, n, f32]), np.array([f32, u8])
np.array(items[:zero]), np.asarray(pairs, np.int8), np.fromiter(queue, float, 2), np.copy(v)
v.astype(int), i8s.astype(np.uint8), f32.astype(int), f32.copy(), np.ascontiguousarray(m.T)
np.arange(k, n, 2), np.arange(0, 1, x), np.linspace(y, x, 7), np.linspace(f32, n, n, False)
np.eye(n, 4, 1), np.identity(n), np.diag(v, -1), np.diag(grid, 1), np.tril(m), np.triu(grid, 1)
line = m.diagonal(); np.fill_diagonal(m, v); line
np.meshgrid(ints, v[:n]), np.indices((2, n)), grid[np.ix_([0, 2], bs[:4])]
np.r_[x, v, 0:n], np.r_[f32s, 1.0], np.c_[v, ints], np.mgrid[0:2, 0:n], np.ogrid[:2, :n]
v.fill(n); np.copyto(w, ints, where=bs); grid.item(5), f32.item(), grid.tolist(), b.tolist()
np.iinfo(i8s.dtype).max + n, np.result_type(f32s, x) == np.float32, chars[1, 0] == "H", chars == "F"
chars[1, 0] in "GH", chars[0, 0] in "GH"
"""
)

CASES["shapes"] = _lines(
    """
np.shape(rows), np.ndim(x), np.size(grid, 1), v.ndim, v.size, len(grid), np.isscalar(f32)
grid.reshape(-1, 2), np.reshape(items, (1, -1)), np.ravel(m.T), grid.flatten("F")
grid.reshape(n, n)  # ValueError
view = grid[:, :2].reshape(n, 2, 1); view[1] = k; grid.T.reshape(2, 2, n)[0] = 9; view
grid[:, :2].reshape(2, n)[0] = k; grid[:, 0].ravel()[0] = k; cube[:, ::2].reshape(2, 2, n, n)[1] = 0
grid.T.flat[n] = k; grid.flat[::5] = [8, 9]; grid.flat[n], list(grid.T.flat), len(v.flat)
np.transpose(cube, (1, 0, 2)), grid.transpose(), np.moveaxis(cube, 0, -1), cube.swapaxes(0, 2)
np.expand_dims(v, (0, 2)), grid[:1].squeeze(), np.squeeze(v[None], 0), np.atleast_2d(x)
np.broadcast_to(v, (2, 5)), np.flip(grid), np.flipud(grid), np.fliplr(grid)
np.rot90(grid), np.rot90(grid, n), np.rot90(grid, k + 1), np.rot90(cube, 1, (1, 2))
np.split(grid, 2, 1), np.array_split(v, n), np.split(v, [1, n])
np.hsplit(grid, 2), np.vsplit(grid, n), np.lib.stride_tricks.sliding_window_view(grid, (2, n))
np.concatenate((f32s, x), axis=None), np.pad(wide.T, 1).sum(), np.delete(wide.T, n, 0).sum()
np.roll(v, k), np.roll(grid, 1, 1), np.roll(grid, n), np.roll(grid, (1, n), (0, 1))
np.concatenate([f32s, [x], ints]), np.concatenate(rows), np.concatenate((m, grid), 1)
np.concatenate((v, grid))  # ValueError
np.stack([v, w], -1), np.hstack([x, v]), np.vstack([v, w]), np.column_stack([v, ints])
np.dstack([m, m]), np.append(f32s, x), np.delete(v, [0, n]), np.delete(grid, 1, 1)
np.insert(ints, n, y), np.insert(grid, 1, k, 0), np.repeat(v, ints), np.tile(grid, (2, 1))
np.resize(v, (n, n)), np.pad(grid, 1, constant_values=k), np.pad(v, (n, 0), "edge")
"""
)

CASES["indexing"] = _lines(
    """
grid[-1, n], grid[::-1, k:n], cube[..., None, 1], grid[pairs[0]], v[ints], v[bs], v[items[:zero]]
grid[[0, 2], [1, n]], cube[1, :, ints], cube[:, [0, 1], [2, n]], grid[grid > 1], grid[:, bs[:4]]
v[k]  # IndexError
v[x]  # IndexError
v[1:] = v[:-1]; w[::-1] += w; ints[ints] = ints; grid[grid == 0] = y; m[:, 1] = rows[0]; u8s[0] = i8
ints += x; ints  # TypeError
np.take(grid, [0, n], 1), v.take(k, mode="wrap"), np.take_along_axis(m, grid[:, :1] % n, 1)
np.put(grid, [0, n], k); np.nonzero(grid), np.flatnonzero(odd), np.argwhere(grid == 1)
np.where(bs, f32s, x), np.where(bs), np.where(yes, n, x), np.select([bs, v > 0], [ints, x], k)
np.unravel_index(n + 4, grid.shape), np.ravel_multi_index((ints % 2, ints), (2, 5))
np.putmask(v, bs, x), np.apply_along_axis(np.cumsum, 0, grid), m.argmax(1, keepdims=True)
list(np.ndindex(2, n)), list(np.ndenumerate(grid))
"""
)

CASES["entry by entry"] = _lines(
    """
i8s + i8s, u8s - 2, i8s * u8s, f32s * x, f32s * f64, ints / n, ints // i8s, odd % y, bs + bs, ~bs
w ** x, f32s ** 2, w ** 0.5, ints ** n, odd < x, u8s == k, m @ m[0], wide @ wide.T, grid * m[:, :1]
v + grid  # ValueError
np.exp(f32s), np.log(w), np.tanh(x), np.arctan2(v, n), np.sqrt(ints), np.sign(odd), np.floor(v)
np.cbrt(long[::-1]), abs(long)[::-1] ** x, np.exp(wide.T).sum(), np.arctan2(m, v[:n])
np.maximum(odd, 0), np.minimum(f32s, x), np.isnan(odd), np.logical_and(v, ints), np.abs(i8s)
np.divide(v, ints, out=np.zeros(5), where=ints > 0), np.add(w, n, w), np.add(ints, 1, dtype=float)
np.add.at(grid, (ints % n, 1), n); np.maximum.at(v, ints, w); np.subtract.outer(v, ints)
np.clip(odd, 0, 1), np.clip(-odd, w * 0, 1), f32.clip(x, None), np.clip(u8s, k, 9), np.clip(n, 0, 1)
np.minimum(np.float32(0), odd.astype(np.float32)), np.round(np.rot90(wide), n).sum()
np.clip(v, -x, x, out=v), np.round(v, 2), f32s.round(), np.round(ints * 7, -1), np.nan_to_num(odd)
np.isclose(odd, 0), np.allclose(v, v + 1e-9), np.array_equal(ints, items), np.polyval(v, w)
np.vectorize(lambda z: z * n if z > 1 else 0.5)(ints)
"""
)

CASES["reductions"] = _lines(
    """
long.sum(), long[::-n].sum(), np.sum(floats), i8s.sum(), bs.sum(), v[:zero].sum(), u8s.prod()
wide.sum(), wide.T.sum(), wide[1:, n:].sum(), wide.sum(0), wide.sum(1), wide.T.sum(0), wide.T.sum(1)
(wide.T * x).sum(), wide[:, ints.repeat(2)].sum(1), np.array(wide.T).mean(1), wide.T.copy().sum()
cube.sum((0, 2)), grid.sum((0, 1)), cube.max((1, 2), keepdims=True), ints.sum(dtype=np.float32)
odd.max(), (long * 0).min(), grid.min(0), v[:zero].max(initial=x), np.ptp(v)
grid.any(1), np.all(odd)
v[:zero].max()  # ValueError
np.logical_or.reduce([bs, v > 0]), np.count_nonzero(grid), np.nansum(odd), np.mean(queue)
cube.mean(), cube.mean(-1), long.var(ddof=1), wide.std(0), np.average(f32s, weights=u8s)
np.median(long), np.median(ints), np.median(grid, 0), odd.argmax(), grid.argmin(1), np.argmax(items)
i8s.cumsum(), wide.cumsum(1), np.cumprod(v), np.maximum.accumulate(v), np.diff(v, 2, prepend=0)
"""
)

CASES["searches"] = _lines(
    """
np.isin(grid, [1, n]), np.searchsorted(rows[0], ints, "right"), np.digitize(v, [-1, 0, 1])
np.interp(v, [-1, 0, 0.5], w[:n]), np.interp(x, [0, 1], [k, n]), np.bincount(ints, w, 7)
np.argsort(v), np.argsort(-ints), np.sort(odd), np.sort(grid, 0), v.sort()
np.unique(grid, return_counts=True), np.unique(grid, axis=1), np.setdiff1d(ints, items)
np.dot(long, long), wide.dot(long[:11]), np.dot(wide.T, wide), np.inner(v, ints), np.outer(v, w)
np.trace(wide), np.cross(m[0], m[1]), cube @ wide, np.einsum("ij,j", m, m[0])
np.linalg.norm(long), np.linalg.norm(wide.T), np.linalg.norm(wide, axis=1), np.linalg.norm(v, 1)
"""
)

CASES["left to NumPy"] = _lines(
    """
np.percentile(v, 90), np.quantile(v[:n], [x, 0.5]), np.histogram(long, n), np.histogram2d(v, w, 2)
np.cov(v, w), np.corrcoef(v, w), np.polyfit(v, w, 1), np.nanmean(odd[:n]), np.nanstd(odd[:n])
np.nanvar(v), np.nanmedian(odd), np.nanmin(odd), np.nanmax(odd), np.nancumsum(odd), np.ediff1d(v)
np.nanargmin(odd), np.nanargmax(odd), np.partition(v, n), np.argpartition(v, -2)
np.lexsort((v, ints))
np.choose(ints % 2, [v, w]), np.intersect1d(ints, items), np.union1d(ints, v), np.array_equiv(v, w)
np.triu_indices(n), np.tril_indices(n, -1), np.convolve(long, w, "same"), np.correlate(v, w)
np.gradient(m), np.trapezoid(v), np.unwrap(v), np.sinc(x), np.logspace(0, x, n), np.kron(m, grid)
np.tensordot(m, grid, 1), np.vdot(v, w), np.packbits(bs), np.unpackbits(u8s), np.modf(v)
np.geomspace(x, 1, n), np.linalg.solve(m, m[0]), np.linalg.inv(m), np.linalg.pinv(grid)
np.linalg.det(m), np.linalg.cholesky(m @ m.T), np.linalg.lstsq(m, m[0]), np.linalg.eigvalsh(m)
np.linalg.eigh(m).eigenvalues, np.linalg.svd(m)[0], np.linalg.matrix_rank(grid), np.fix(v)
np.compress(bs, v), np.extract(bs, v)
"""
)

_DRAWS = """
RNG.random(), RNG.random((2, n)), RNG.uniform(y, x), RNG.uniform(-w, w), RNG.standard_normal(n)
RNG.normal(x, 2), RNG.normal(v, w), RNG.lognormal(x, x, n), RNG.multivariate_normal(v[:n], m @ m.T)
RNG.exponential(x), RNG.standard_exponential(n), RNG.gamma(w * n, x), RNG.beta(w * 2, w[::-1] * 2)
RNG.dirichlet(w + x, 2), RNG.triangular(y, x, n), RNG.laplace(x), RNG.logistic(x), RNG.gumbel(x)
RNG.weibull(x), RNG.pareto(n), RNG.chisquare(df=n), RNG.rayleigh(x), RNG.standard_gamma(x)
RNG.standard_t(n, 4), RNG.poisson(x), RNG.poisson(ints * 9), RNG.binomial(ints * 40, w)
RNG.multinomial(20, w / w.sum(), 2), RNG.geometric(w), RNG.negative_binomial(n, x)
RNG.shuffle(items), RNG.shuffle(grid), RNG.permutation(n), RNG.permutation(v)
RNG.choice(n), RNG.choice(items, n), RNG.choice(v, p=w / w.sum()), RNG.choice(words) == "up"
RNG.choice(9, n, replace=False), RNG.choice(5, 4, False, w / w.sum()), RNG.choice(jobs).due
"""
CASES["Generator"] = _lines(_DRAWS, "RNG", "rng") + _lines(
    """
rng.integers(n), rng.integers(k, n, 4, endpoint=True), rng.integers(ints + 1), rng.integers(big)
rng.integers(k, n, 9, np.int8), rng.integers(2, size=n, dtype=bool)
rng.integers(n, dtype=np.uint16)
rng.random(n, np.float32), rng.hypergeometric(9, 5, n), rng.zipf(n), rng.choice(grid).fill(k)
"""
)
CASES["RandomState"] = _lines(_DRAWS, "RNG", "legacy") + _lines(
    """
legacy.randint(n), legacy.randint(k, n, 9, np.int8), legacy.rand(2, n), legacy.randn()
np.random.rand(), np.random.randint(0, n, 4), np.random.normal(x), np.random.choice(items)
np.random.sample(n)
"""
)
CASES["Random"] = _lines(
    """
python.random(), python.randint(k, n), python.getrandbits(40), python.uniform(y, x)
python.choice(words), python.shuffle(items), python.sample(items, n), python.sample(range(99), n)
python.choices(words, k=n), python.choices(items, weights=ints, k=2), python.randrange(0, 9, n)
python.gauss(x, 1), python.gauss(0, n), python.normalvariate(x, 1), python.expovariate(x)
python.triangular(y, n), python.betavariate(x, n), random.random(), random.choice(pairs)
"""
)
