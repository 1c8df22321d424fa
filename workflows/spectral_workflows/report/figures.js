// Enlarging a figure, and saving it under its name.

const enlarged = document.getElementById("enlarged");
enlarged.addEventListener("click", () => enlarged.close());

for (const figure of document.querySelectorAll("figure")) {
  const image = figure.querySelector("img");
  figure.querySelector("a").href = image.src; // Set here, so that the file holds each picture once.
  for (const target of [image, figure.querySelector("button")]) {
    target.addEventListener("click", () => {
      enlarged.querySelector("div").replaceChildren(image.cloneNode());
      enlarged.showModal();
    });
  }
}
