"use strict";
// Browsers cannot lay out a much wider element.
const MOST_ZOOM = 10000;

function timeInWords(nanos, visibleNanos) {
  const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [0, "ns"]].find(([size]) => nanos >= size);
  const decimals = Math.max(0, Math.ceil(Math.log10((100 * size) / visibleNanos)));
  return `${(nanos / (size || 1)).toFixed(decimals)} ${unit}`;
}

function makeZoomable(timeline) {
  const [view, sheet, axis, buttons] = [".window", ".sheet", ".axis", ".zoom"].map((it) => timeline.querySelector(it));
  const band = Object.assign(document.createElement("div"), { className: "band" });
  // Places are fractions of the whole timeline.
  const placeOf = (event) => (event.clientX - sheet.getBoundingClientRect().left) / sheet.offsetWidth;
  const visible = () => [view.scrollLeft / sheet.offsetWidth, view.clientWidth / sheet.offsetWidth];
  let dragStart = null;

  function labelAxis() {
    const [start, length] = visible().map((it) => it * timeline.dataset.nanos);
    axis.firstElementChild.textContent = timeInWords(start, length);
    axis.lastElementChild.textContent = timeInWords(start + length, length);
  }
  function show(start, length) {
    sheet.style.width = `${100 * Math.min(Math.max(1 / length, 1), MOST_ZOOM)}%`;
    view.scrollLeft = start * sheet.offsetWidth;
    labelAxis();
  }
  function zoom(factor, around) {
    const [start, length] = visible();
    const fixed = around ?? start + length / 2;
    const allowed = Math.min(factor, length * MOST_ZOOM);
    show(fixed - (fixed - start) / allowed, length / allowed);
  }
  const dragged = (event) => [Math.min(dragStart, placeOf(event)), Math.abs(placeOf(event) - dragStart)];

  buttons.hidden = false;
  for (const button of buttons.querySelectorAll("button")) {
    button.addEventListener("click", () => (Number(button.value) ? zoom(Number(button.value)) : show(0, 1)));
  }
  view.addEventListener("scroll", labelAxis);
  view.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.25 : 0.8, placeOf(event));
  }, { passive: false });
  sheet.addEventListener("mousedown", (event) => {
    if (event.button === 0) dragStart = placeOf(event);
  });
  addEventListener("mousemove", (event) => {
    if (dragStart === null) return;
    [band.style.left, band.style.width] = dragged(event).map((it) => `${100 * it}%`);
    sheet.append(band);
  });
  addEventListener("mouseup", (event) => {
    if (dragStart === null) return;
    const [start, length] = dragged(event);
    dragStart = null;
    band.remove();
    if (length * sheet.offsetWidth > 4) show(start, length);
  });
}

// A title alone appears only after a pause, and never under a finger.
function showTitlesAtOnce() {
  const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
  document.body.append(tip);
  addEventListener("pointerover", ({ target, clientX, clientY }) => {
    if (target.title) {
      target.dataset.tip = target.title;
      target.removeAttribute("title");
    }
    tip.textContent = target.dataset?.tip ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = 0;
    tip.style.left = `${Math.max(0, Math.min(clientX, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${clientY + 18}px`;
  });
}

document.querySelectorAll(".timeline").forEach(makeZoomable);
showTitlesAtOnce();
