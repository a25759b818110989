"""Each platform's wheels hold other builds of the decoders. `make ports` runs tests/imaging/test_reading.py too."""

import base64
import ctypes

import numpy as np
import pytest

from metol.imaging.colour.management import to_xyz_values
from metol.imaging.reading import read_photo
from tests.imaging.pictures import difference, matrix_profile, noise, scene

# `libjxl.encode(scene(8, 8), PROFILE, lossless=False)`, which only Linux can run.
LOSSY_JPEG_XL = base64.b85decode(
    "{|Z4s3SW%|1|-Y}@cAn4E3$N#!ebuiLL0~Kf|({p&p|_tI5aguOy)<kd}P22GXxBdI?{xiL$jKLh@rA*GBh+)m1HIec%4KO0I?d?YDNHWkz36m^#"
    "pBc37~-cLZvDI0001jLAjbJq*#&;2@NEwRw`C>H>Gkf>h*r#h7`-u+d!jU!OA5o)hSeTvj(a)t85@svPzX=m4ofJ5&)idBL*cvX0QMLd*0>gxF_J"
    "gA^!XCy+i){@4iKFG#3n%3x>J~V$AU0fB*YG>q?*Xu7IP$p^@+4o565UO@YA$e83Rve+uj>{9jzXA1n`@9|ico{-?lxU@Ly{xs6W7&G4npA^eB%p"
    "W9DY!H1PdSIV&r0RQ8<^wQ$V(`}~h{tQdP|L~vif3EZ%TW&wGGj+}YxM^ZDe4k<E&WFtZ@IQE&T#{Z_Ie&vi(Y9A?`AxI%AAl>;S!(7iT@fYAZv6"
    "a8GX6ZO@ap(p`hLYkt)_0iAUc=Xy*Zoz697L0K%-E}Y5_O`m{$cFyoN^Rg0D?rL?4g?022rRKmz~&ssaE|p)$(2!OOXxFF$lxOxw85&{o?PmM}Kk"
    "3xkA&W7xRx_P9Ct>i#GX$uJ5PQn;s6a~i-AKg~Y#@-HJLy)u_vGiCQ1<ejS*x>=HyepOb&(N*r%_)!PA;LoisCUP_&%!FjK1OBo(*Wg_v5&)d<^*"
    "7{xO`I_ez<kwCO<B#%sqO_hrTqnT4jc"
)
PROFILE = matrix_profile("prophoto", table=np.linspace(0, 1, 8) ** 2)


def test_jpeg_xl_is_read_without_another_packages_symbols(tmp_path, monkeypatch):
    load = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: pytest.fail(name) if "jpegxl" in str(name) else load(name))
    (tmp_path / "a.jxl").write_bytes(LOSSY_JPEG_XL)
    photo, values = read_photo(tmp_path / "a.jxl"), noise((99, 3), np.float32)
    assert difference(to_xyz_values(values, photo.profile), to_xyz_values(values, PROFILE)) < 1e-4
    assert np.abs(photo.pixels - scene(8, 8).astype(int)).mean() < 2
