// Draws a mask and its prompts over the photo.

const VEIL_OPACITY = 0.62;
const OUTLINE = [240, 196, 130, 255];
const OUTLINE_WIDTH = 2;
const MARK_RADIUS = 8;

/** A canvas that covers the photo so as to show a grey mask in one of three ways. */
export function coverFor(mask, look) {
  if (look === "mask") return mask;
  const { width, height } = mask;
  const cover = new OffscreenCanvas(width, height);
  const pen = cover.getContext("2d", { willReadFrequently: true });
  pen.drawImage(mask, 0, 0);
  const grey = pen.getImageData(0, 0, width, height).data;
  const isInside = (x, y) => grey[4 * (Math.min(y, height - 1) * width + Math.min(x, width - 1))] > 127;
  const picture = new ImageData(width, height);
  const { data } = picture;
  const square = Math.ceil(Math.max(width, height) / 90);
  for (let y = 0, at = 0; y < height; y++) {
    for (let x = 0; x < width; x++, at += 4) {
      const inside = grey[at] > 127;
      if (look === "cutout") {
        data[at] = data[at + 1] = data[at + 2] = (Math.floor(x / square) + Math.floor(y / square)) % 2 ? 90 : 110;
        data[at + 3] = 255 - grey[at];
      } else if (inside !== isInside(x + OUTLINE_WIDTH, y) || inside !== isInside(x, y + OUTLINE_WIDTH)) {
        data.set(OUTLINE, at);
      } else {
        data[at + 3] = (255 - grey[at]) * VEIL_OPACITY;
      }
    }
  }
  pen.putImageData(picture, 0, 0);
  return cover;
}

/** White on black, so that it shows on any photo. */
function strokeTwice(pen, path) {
  for (const [strokeStyle, width] of [
    ["#000a", 3.5],
    ["#fff", 1.5],
  ]) {
    Object.assign(pen, { strokeStyle, lineWidth: width * devicePixelRatio });
    pen.stroke(path);
  }
}

function cross({ x, y }, reach, upright = true) {
  return new Path2D(`M${x - reach} ${y}h${2 * reach}` + (upright ? `M${x} ${y - reach}v${2 * reach}` : ""));
}

export function drawBox(stage, [left, top, right, bottom]) {
  const path = new Path2D();
  path.rect(...stage.frameOf({ x: left, y: top, width: right - left, height: bottom - top }));
  strokeTwice(stage.pen, path);
}

export function drawMark(stage, [x, y], adds) {
  const [{ pen }, place, radius] = [stage, stage.toScreen({ x, y }), MARK_RADIUS * devicePixelRatio];
  const disc = new Path2D();
  disc.arc(place.x, place.y, radius, 0, 2 * Math.PI);
  strokeTwice(pen, disc);
  pen.fillStyle = adds ? "#237a45" : "#222";
  pen.fill(disc);
  pen.stroke(disc);
  pen.stroke(cross(place, radius / 2, adds));
}

export function drawCrosshair(stage, place) {
  strokeTwice(stage.pen, cross(stage.toScreen(place), 14 * devicePixelRatio));
}
