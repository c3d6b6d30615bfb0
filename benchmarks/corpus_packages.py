"""Functions of other packages for `numpy_corpus.py`, each with a point. A package that is missing is left out.

To have them all: pip install astropy colour-science filterpy fluids ht lmfit networkx numpy-financial pvlib
scikit-fem scikit-image transforms3d
"""

import numpy as np

GRID = np.linspace(0.5, 3, 7)
PICTURE = np.random.default_rng(0).uniform(0.1, 0.9, (6, 6))
DATA = np.random.default_rng(1).normal(size=(8, 2))


def spread(f, *start, **options):
    """`f`, in all of its leading arguments."""
    return lambda x: np.asarray(f(*x, **options)), start


def astropy():
    from astropy import convolution, stats
    from astropy.modeling import models
    from astropy.timeseries import LombScargle

    for name, start in {
        "Gaussian1D": (1, 1.5, 0.7),
        "Moffat1D": (1, 1.5, 0.7, 2),
        "Voigt1D": (1.5, 1, 0.7, 0.4),
        "Sersic1D": (1, 1.5, 2),
        "SmoothlyBrokenPowerLaw1D": (1, 1.4, 0.7, 2, 0.3),
        "Schechter1D": (1, 1.5, -1.2),
    }.items():
        model = getattr(models, name)()
        yield name, (lambda p, model=model: model.evaluate(GRID, *p[:, None]), start)
    yield "Gaussian1D.__call__", (lambda p: models.Gaussian1D(*p)(GRID), (1, 1.5, 0.7))
    yield "biweight_location", (stats.biweight_location, GRID**2)
    yield "biweight_midvariance", (stats.biweight_midvariance, GRID**2)
    yield "mad_std", (stats.mad_std, GRID**2)
    yield "circmean", (stats.circmean, GRID)
    yield "convolve", (lambda y: convolution.convolve(y, [0.2, 0.5, 0.3]), GRID)
    yield "convolve_fft", (lambda y: convolution.convolve_fft(y, [0.2, 0.5, 0.3]), GRID)
    yield "LombScargle", (lambda y: LombScargle(GRID**2, y).power(GRID / 9, method="slow"), np.sin(GRID))


def colour():
    import colour

    for name in ("XYZ_to_Lab", "XYZ_to_sRGB", "XYZ_to_Oklab", "RGB_to_HSV", "XYZ_to_xy", "RGB_to_YCbCr"):
        yield name, (getattr(colour, name), (0.3, 0.4, 0.2))
    yield "delta_E", (lambda lab: colour.delta_E(lab, [50, 10, -20]), (55, 14, -11))
    yield "planck_law", (lambda t: colour.colorimetry.planck_law(GRID * 4e-7, t), (5000,))


def filterpy():
    from filterpy import common, kalman, stats

    def filtered(p):
        model = kalman.KalmanFilter(2, 1)
        model.F, model.H = np.array([[1, p[0]], [0, 1]]), np.array([[1.0, 0]])
        model.Q, model.R = common.Q_discrete_white_noise(2, 1, p[1]), np.array([[p[2]]])
        total = 0
        for z in GRID[:3]:
            model.predict()
            model.update(z)
            total += model.log_likelihood
        return total

    def unscented(p):
        points = kalman.MerweScaledSigmaPoints(2, 0.5, 2, 1)
        return kalman.unscented_transform(
            np.sin(points.sigma_points(p[:2], np.diag(p[2:]))), points.Wm, points.Wc
        )[1]

    yield "KalmanFilter", (filtered, (1, 0.1, 0.5))
    yield "unscented_transform", (unscented, (1, 0.3, 0.5, 0.8))
    yield "gaussian", spread(stats.gaussian, 1, 0.3, 2)
    yield "mahalanobis", (lambda p: stats.mahalanobis(p[:2], [0, 1], np.diag(p[2:])), (1, 0.3, 0.5, 0.8))
    yield "van_loan", (lambda p: common.van_loan_discretization(p.reshape(2, 2), DATA[:2], 0.1)[1], GRID[:4])


def fluids():
    import fluids

    yield "friction_factor", spread(fluids.friction_factor, 1e5, 1e-2)
    yield "Colebrook", spread(fluids.Colebrook, 1e5, 1e-2)
    yield "drag_sphere", spread(fluids.drag_sphere, 200)
    yield "v_terminal", spread(fluids.v_terminal, 1e-2, 2600, 1000, 1e-2)
    yield "ATMOSPHERE_1976", spread(lambda z: fluids.ATMOSPHERE_1976(z).rho, 5000)
    yield (
        "Friedel",
        spread(lambda m, x: fluids.Friedel(m, x, 915, 2.67, 1.8e-4, 1.4e-5, 0.05, 0.05), 0.6, 0.1),
    )
    yield (
        "TANK",
        spread(lambda d, h: fluids.TANK(D=d, L=4, sideA="spherical", sideA_a=0.3).V_from_h(h), 2, 0.7),
    )


def ht():
    import ht

    yield "LMTD", spread(ht.LMTD, 100, 60, 30, 40)
    yield "Nu_conv_internal", spread(ht.Nu_conv_internal, 1e5, 0.7)
    yield "effectiveness_from_NTU", spread(ht.effectiveness_from_NTU, 2, 0.6, subtype="S&T")
    yield "fin_efficiency", spread(ht.fin_efficiency_Kern_Kraus, 0.03, 0.09, 1e-2, 200, 58)
    yield "Rohsenow", spread(ht.Rohsenow, 958, 0.6, 1e-2, 0.68, 4217, 2.2e6, 0.06, 4.9)


def lmfit():
    from lmfit import lineshapes, models

    for name in ("gaussian", "voigt", "pvoigt", "pearson7", "expgaussian", "skewed_voigt", "doniach", "step"):
        yield name, (lambda p, name=name: getattr(lineshapes, name)(GRID, *p), (2, 1.4, 0.7))
    model = models.GaussianModel() + models.LinearModel()
    names = "amplitude", "center", "sigma", "slope", "intercept"
    yield "Model.eval", (lambda p: model.eval(x=GRID, **dict(zip(names, p, strict=True))), GRID[:5])


def networkx():
    import networkx as nx

    def graph(weights):
        edges = zip([0, 0, 1, 1, 2, 3, 2], [1, 2, 2, 3, 4, 4, 3], weights, strict=True)
        made = nx.Graph()
        made.add_weighted_edges_from(edges)
        return made

    yield "laplacian_matrix", (lambda w: nx.laplacian_matrix(graph(w)).toarray(), GRID)
    yield "normalized_laplacian_spectrum", (lambda w: nx.normalized_laplacian_spectrum(graph(w))[1:], GRID)
    yield "dijkstra_path_length", (lambda w: nx.dijkstra_path_length(graph(w), 0, 4), GRID)
    yield "pagerank", (lambda w: [*nx.pagerank(graph(w), tol=1e-14, max_iter=500).values()], GRID)
    yield "resistance_distance", (lambda w: nx.resistance_distance(graph(w), 0, 4, "weight"), GRID)


def numpy_financial():
    import numpy_financial as npf

    for name in ("fv", "pv", "pmt"):
        yield name, spread(getattr(npf, name), 0.05, 10, -100, 50)
    yield "ipmt", spread(lambda rate, value: npf.ipmt(rate, np.arange(1, 5), 10, value), 0.05, 100)
    yield "nper", spread(npf.nper, 0.05, -150, 1000)
    yield "npv", (lambda p: npf.npv(p[0], p[1:]), (0.05, -100, 40, 50, 60))
    yield "irr", (npf.irr, (-100, 40, 50, 60))
    yield "mirr", (lambda p: npf.mirr(p[2:], p[0], p[1]), (0.05, 0.08, -100, 40, 50, 60))


def pvlib():
    from pvlib import atmosphere, iam, inverter, irradiance, pvsystem, temperature

    diode = 6, 0.02, 0.3, 300, 1.6
    yield "get_relative_airmass", (atmosphere.get_relative_airmass, 20 * GRID)
    yield "iam.physical", (iam.physical, 20 * GRID)
    yield "iam.martin_ruiz", (iam.martin_ruiz, 20 * GRID)
    yield (
        "iam.interp",
        (lambda y: iam.interp(25 * GRID, [0, 30, 60, 90], y, "cubic", False), (1, 0.9, 0.7, 0.1)),
    )
    yield "aoi", spread(irradiance.aoi, 30, 180, 40, 150)
    yield "perez", spread(irradiance.perez, 30, 180, 100, 700, 1360, 40, 150, 1.3)
    yield "erbs", spread(lambda ghi, zenith: irradiance.erbs(ghi, zenith, 100)["dni"], 600, 40)
    yield "sapm_cell", spread(temperature.sapm_cell, 800, 20, 3, -3.5, -0.07, 3)
    yield "inverter.pvwatts", spread(inverter.pvwatts, 800, 1000)
    yield "calcparams_desoto", spread(pvsystem.calcparams_desoto, 800, 40, 0.02, 1.6, 6, 0.02, 300, 0.3)
    yield "i_from_v", (lambda p: pvsystem.i_from_v(GRID, *p), diode)
    yield "v_from_i", (lambda p: pvsystem.v_from_i(GRID, *p), diode)


def skfem():
    import skfem
    from skfem.helpers import dot, grad
    from skfem.models import laplace, mass, unit_load

    basis = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())
    stiffness, inertia, load = (form.assemble(basis) for form in (laplace, mass, unit_load))

    def solved(matrix, right):
        return skfem.solve(*skfem.condense(matrix, right, D=basis.get_dofs()))

    def assembled(p):
        return skfem.BilinearForm(lambda u, v, w: (p[0] + p[1] * w.x[0]) * dot(grad(u), grad(v))).assemble(
            basis
        )

    yield "condense", (lambda p: solved(p[0] * stiffness + p[1] * inertia, p[2] * load), (1, 2, 3))
    yield "enforce", (lambda p: skfem.solve(*skfem.enforce(p[0] * stiffness, load, D=basis.get_dofs())), (2,))
    yield "BilinearForm", (lambda p: solved(assembled(p), load), (1, 2))


def skimage():
    from skimage import color, exposure, feature, filters, measure, metrics, restoration, transform

    for f in (filters.gaussian, filters.sobel, filters.laplace, filters.unsharp_mask, filters.butterworth):
        yield f.__name__, (f, PICTURE)
    for f in (
        exposure.adjust_gamma,
        feature.corner_harris,
        measure.moments_central,
        transform.integral_image,
    ):
        yield f.__name__, (f, PICTURE)
    yield "rgb2lab", (color.rgb2lab, PICTURE.reshape(3, 4, 3))
    yield "resize", (lambda image: transform.resize(image, (4, 9)), PICTURE)
    yield "downscale_local_mean", (lambda image: transform.downscale_local_mean(image, (2, 3)), PICTURE)
    yield "richardson_lucy", (lambda image: restoration.richardson_lucy(image, PICTURE[:3, :3], 3), PICTURE)
    yield "ssim", (lambda a: metrics.structural_similarity(a, PICTURE.T, win_size=3, data_range=1), PICTURE)
    yield "psnr", (lambda a: metrics.peak_signal_noise_ratio(PICTURE.T, a, data_range=1), PICTURE)


def transforms3d():
    from transforms3d import affines, axangles, euler, quaternions

    yield "euler2mat", spread(euler.euler2mat, 0.3, 0.5, 0.7)
    yield "mat2euler", (lambda p: euler.mat2euler(quaternions.quat2mat(p)), GRID[:4])
    yield "mat2quat", (lambda p: quaternions.mat2quat(euler.euler2mat(*p)), (0.3, 0.5, 0.7))
    yield "axangle2mat", (lambda p: axangles.axangle2mat(p[:3], p[3]), GRID[:4])
    yield "qexp", (quaternions.qexp, GRID[:4])
    yield "decompose44", (lambda m: affines.decompose44(m + np.eye(4))[1], PICTURE[:4, :4])


SOURCES = (
    astropy,
    colour,
    filterpy,
    fluids,
    ht,
    lmfit,
    networkx,
    numpy_financial,
    pvlib,
    skfem,
    skimage,
    transforms3d,
)
